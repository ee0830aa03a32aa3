package group

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silt/silt/internal/storedpb"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// Reconcile brings the grants as near to the target as they may come: it revokes what is to move,
// and grants what is free. The cursors of MissingCursors must have been loaded.
func (g *Group) Reconcile(now time.Time) {
	if g.reconcileClassic(now) || !g.unsettled {
		return
	}
	if g.replan {
		g.plan()
	}
	g.replan, g.unsettled = false, false
	advanced, waiting := map[*member]bool{}, map[*member]bool{}
	epochOf := func(m *member) int64 {
		if !advanced[m] {
			advanced[m] = true
			g.advance(m)
		}
		return m.GetEpoch()
	}
	for p, m := range g.owners {
		if held := m.grants[p]; held.revoked == 0 && (g.target[p] != m || held.superseded) {
			held.revoked = epochOf(m)
			m.grants[p], m.revokedAt[held.revoked] = held, now
		}
	}
	for p, m := range g.target {
		switch owner := g.owners[p]; {
		case owner == nil:
			g.owners[p], m.grants[p] = m, grant{since: epochOf(m)}
			g.ensureCursor(m, p)
		case owner != m || m.grants[p].revoked != 0:
			waiting[m] = true
		}
	}
	answered := g.roll
	for _, m := range g.members {
		answered = min(answered, m.answered)
	}
	for _, m := range g.members {
		if settled := !waiting[m] && answered >= m.called; settled != m.GetSettled() || m.GetVersion() != g.settings.Version {
			epochOf(m)
			m.Settled, m.Version = settled, g.settings.Version
		}
	}
}

func (g *Group) plan() {
	members := g.bySeniority()
	places, wants, records := map[*member]int{}, make([][]want, len(members)), make([]*storedpb.GroupMember, len(members))
	for i, m := range members {
		places[m], records[i] = i, m.GroupMember
		for _, interest := range m.GetInterests() {
			if topic, ok := g.topicOf(interest); ok {
				wants[i] = append(wants[i], want{topic, interest.GetPartitions()})
			}
		}
	}
	before := map[Partition]int{}
	for p, m := range g.target {
		if i, ok := places[m]; ok {
			before[p] = i
		}
	}
	var after map[Partition]int
	if ByRanges(records) && !g.settings.Exclusive {
		after = assignRanges(wants)
	} else {
		after = assign(wants, before, g.settings.Exclusive)
	}
	clear(g.target)
	for p, i := range after {
		g.target[p] = members[i]
	}
}

// ensureCursor starts a partition that came after the group's first cursors. It starts at 0, so
// that records which are gone already show as lost.
func (g *Group) ensureCursor(m *member, p Partition) {
	pinned := func(interest *storedpb.Interest) bool { return interest.GetTopicId() == p.TopicID }
	if g.cursors[p.TopicID][p.Index] == nil && slices.ContainsFunc(m.GetInterests(), pinned) {
		g.setCursor(p, &storedpb.Cursor{})
	}
}

// HasNews reports whether a member that has seen an epoch should be answered without a wait.
func (g *Group) HasNews(id string, epoch int64) bool {
	m, err := g.present(id)
	return err != nil || m.GetEpoch() != epoch || m.answered < g.roll
}

// Member returns a member's record without its grants. The caller must not change or keep it.
func (g *Group) Member(id string) (*storedpb.GroupMember, error) {
	m, err := g.present(id)
	if err != nil {
		return nil, err
	}
	return m.GroupMember, nil
}

// Membership says what a member that is present is to read. A partition without a cursor has the offset -1.
func (g *Group) Membership(id string) *siltv1.Membership {
	m := g.members[id]
	membership := &siltv1.Membership{
		MemberId: id, Epoch: m.GetEpoch(), Settled: m.GetSettled(), Session: durationpb.New(millis(m.GetSessionMillis())),
	}
	shares := map[string]*siltv1.Share{}
	for _, interest := range m.GetInterests() {
		if topic, ok := g.topicOf(interest); ok {
			shares[topic.ID] = &siltv1.Share{Topic: interest.GetTopic(), TopicId: topic.ID}
			membership.Shares = append(membership.Shares, shares[topic.ID])
		}
	}
	for _, p := range slices.SortedFunc(maps.Keys(m.grants), Partition.compare) {
		if share := shares[p.TopicID]; share != nil && m.grants[p].revoked == 0 {
			share.Cursors = append(share.Cursors, PublicCursor(p.Index, g.cursors[p.TopicID][p.Index]))
		}
	}
	return membership
}
