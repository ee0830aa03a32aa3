package group

import (
	"maps"
	"regexp"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/storedpb"
)

// member is a stored member, with its grants by partition in place of the record's.
type member struct {
	*storedpb.GroupMember
	grants map[Partition]grant
	// heard is when its session last began.
	heard time.Time
	// revokedAt holds, for each epoch whose revocations are not all released, when it began.
	revokedAt map[int64]time.Time
	// unheard and withheld are the waits that an earlier coordinator began: for a sign of life, and for the releases of
	// some of those epochs. withheld has the milliseconds that each had lasted at tallied.
	unheard  bool
	withheld map[int64]int64
	tallied  time.Time
	// answered is the last roll call that it has answered; called, the one that it waits for.
	answered, called int64
	// seen is the highest epoch that a consumer has named to this coordinator.
	seen int64
	// pattern is a consumer's, once it is compiled.
	pattern *regexp.Regexp
}

// grant is like storedpb.Grant, for one partition.
type grant struct {
	since, revoked int64
	superseded     bool
}

func newMember(record *storedpb.GroupMember, now time.Time) *member {
	m := &member{GroupMember: proto.CloneOf(record), grants: map[Partition]grant{}, heard: now, revokedAt: map[int64]time.Time{}, withheld: map[int64]int64{}}
	m.Grants = nil
	for _, stored := range record.GetGrants() {
		for _, p := range stored.GetPartitions() {
			m.grants[Partition{stored.GetTopicId(), p}] = grant{stored.GetSince(), stored.GetRevoked(), stored.GetSuperseded()}
		}
	}
	return m
}

func (m *member) record() *storedpb.GroupMember {
	type kind struct {
		topicID string
		grant
	}
	record, kinds := proto.CloneOf(m.GroupMember), map[kind]*storedpb.Grant{}
	for _, p := range slices.SortedFunc(maps.Keys(m.grants), Partition.compare) {
		k := kind{p.TopicID, m.grants[p]}
		if kinds[k] == nil {
			kinds[k] = &storedpb.Grant{TopicId: p.TopicID, Since: k.since, Revoked: k.revoked, Superseded: k.superseded, WithheldMillis: m.withheld[k.revoked]}
			record.Grants = append(record.Grants, kinds[k])
		}
		kinds[k].Partitions = append(kinds[k].Partitions, p.Index)
	}
	return record
}

// Join adds a member, of whose record only the caller's part is filled in. It gets its partitions
// from Reconcile. A repeated join changes nothing.
func (g *Group) Join(record *storedpb.GroupMember, now time.Time) error {
	if err := g.admits(ProtocolOf(record)); err != nil {
		return err
	}
	if m := g.members[record.GetId()]; m != nil && !m.GetAway() {
		g.renew(m, now)
		return nil
	}
	old := g.members[record.GetId()]
	for _, other := range g.members {
		if record.GetInstanceId() == "" || other.GetInstanceId() != record.GetInstanceId() {
			continue
		}
		if !other.GetAway() || old != nil && old != other {
			return apierr.New(apierr.Exists, "group %q has a member with the instance id %q; stop that one, or wait for its session to end", g.name, record.GetInstanceId())
		}
		old = other
	}
	if old == nil && len(g.members) >= MaxMembers {
		return apierr.New(apierr.TooLarge, "group %q has %d members, which is the limit", g.name, MaxMembers)
	}
	m := newMember(record, now)
	g.advance(m)
	if m.Joined = m.GetEpoch(); old != nil {
		// An away member reads nothing, so its place passes on without a release.
		m.Joined = old.GetJoined()
		for p, wanted := range g.target {
			if wanted == old {
				g.target[p] = m
			}
		}
		g.remove(old)
	}
	if m.GetRollCall() {
		g.roll++
		m.called = g.roll
	}
	m.answered = g.roll
	g.members[m.GetId()], g.replan, g.unsettled = m, true, true
	return nil
}

// Heartbeat renews the session of a member that has seen an epoch. It releases the partitions that
// were revoked by then, except those that the member is still holding.
func (g *Group) Heartbeat(id string, epoch int64, holding func(Partition) bool, now time.Time) error {
	m, err := g.find(id, epoch)
	if err != nil {
		return err
	}
	if g.renew(m, now); m.answered < g.roll {
		m.answered, g.unsettled = g.roll, true
	}
	if len(m.revokedAt) > 0 {
		g.release(m, func(p Partition, held grant) bool { return held.revoked != 0 && held.revoked <= epoch && !holding(p) })
	}
	return nil
}

// Leave removes a member. A returning one with an instance id keeps its place for one session.
func (g *Group) Leave(id string, returning bool, now time.Time) {
	switch m := g.members[id]; {
	case m == nil:
	case returning && m.GetInstanceId() != "":
		m.Away, g.dirtyMembers[id] = true, true
		g.renew(m, now)
		g.release(m, func(_ Partition, held grant) bool { return held.revoked != 0 })
	default:
		g.remove(m)
	}
}

// find returns the member that may act at an epoch.
func (g *Group) find(id string, epoch int64) (*member, error) {
	m, err := g.present(id)
	if err == nil && (epoch < m.GetJoined() || epoch > m.GetEpoch()) {
		return nil, apierr.New(apierr.Fenced, "member %q of group %q is at epoch %d, and never was at %d", id, g.name, m.GetEpoch(), epoch)
	}
	return m, err
}

func (g *Group) present(id string) (*member, error) {
	if m := g.members[id]; m != nil && !m.GetAway() {
		return m, nil
	}
	return nil, apierr.New(apierr.Fenced, "group %q has no member %.300q: it has left, or was too late with a heartbeat or a release; join again", g.name, id)
}

func (g *Group) release(m *member, which func(Partition, grant) bool) {
	open := map[int64]bool{}
	for p, held := range m.grants {
		if which(p, held) {
			delete(m.grants, p)
			delete(g.owners, p)
			g.dirtyMembers[m.GetId()], g.unsettled = true, true
		} else {
			open[held.revoked] = true
		}
	}
	maps.DeleteFunc(m.revokedAt, func(epoch int64, _ time.Time) bool { return !open[epoch] })
	maps.DeleteFunc(m.withheld, func(epoch, _ int64) bool { return !open[epoch] })
}

func (g *Group) remove(m *member) {
	g.release(m, func(Partition, grant) bool { return true })
	delete(g.members, m.GetId())
	g.dirtyMembers[m.GetId()], g.replan, g.unsettled = true, true, true
}
