package group

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
)

const (
	joining = storedpb.ClassicPhase_CLASSIC_PHASE_JOINING
	syncing = storedpb.ClassicPhase_CLASSIC_PHASE_SYNCING
	stable  = storedpb.ClassicPhase_CLASSIC_PHASE_STABLE

	// maxClassicBytes bounds what all members say of themselves, which the leader gets in one answer.
	maxClassicBytes = 8 << 20
)

// stage is a phase of a generation, and when those who hold it up are expelled.
type stage struct {
	phase      storedpb.ClassicPhase
	generation int64
	due        time.Time
}

// PhaseOf returns where classic members stand together. It follows from their records alone, so a new coordinator
// goes on where the last one stopped, and a change that was stored in part is a rebalance.
func PhaseOf(members []*storedpb.GroupMember) (phase storedpb.ClassicPhase) {
	for _, m := range members {
		phase = members[0].GetClassic().GetPhase()
		if c := m.GetClassic(); c.GetPhase() != phase || m.GetEpoch() != members[0].GetEpoch() || int(c.GetPeers()) != len(members) {
			return joining
		}
	}
	return phase
}

func (g *Group) phase() storedpb.ClassicPhase {
	records := make([]*storedpb.GroupMember, 0, len(g.members))
	for _, m := range g.members {
		records = append(records, m.GroupMember)
	}
	return PhaseOf(records)
}

// Offer returns what a classic member offers under a protocol's name, or nil.
func Offer(m *storedpb.GroupMember, name string) *storedpb.ClassicProtocol {
	for _, p := range m.GetClassic().GetProtocols() {
		if p.GetName() == name {
			return p
		}
	}
	return nil
}

// preferred returns the first of a member's protocols that all others offer too, leaving one out, or nil.
func (g *Group) preferred(record *storedpb.GroupMember, except *member) *storedpb.ClassicProtocol {
offers:
	for _, p := range record.GetClassic().GetProtocols() {
		for _, m := range g.members {
			if m != except && (m.GetClassic().GetProtocolType() != record.GetClassic().GetProtocolType() || Offer(m.GroupMember, p.GetName()) == nil) {
				continue offers
			}
		}
		return p
	}
	return nil
}

func equalLists[M proto.Message](a, b []M) bool {
	return slices.EqualFunc(a, b, func(x, y M) bool { return proto.Equal(x, y) })
}

// JoinClassic has a member wait for the next generation, unless the present one will do. Joined has the answer.
func (g *Group) JoinClassic(call *peerpb.KafkaCall, now time.Time) error {
	if err := g.admits(Classic); err != nil {
		return err
	}
	record := call.GetJoin().GetMember()
	old, err := g.caller(call, Classic)
	replacing := err != nil
	if replacing && !call.GetJoin().GetFresh() {
		return err
	} else if replacing {
		old = g.withInstance(record.GetInstanceId())
	}
	if err := g.checkClassic(record, old); err != nil {
		return err
	}
	m := newMember(record, now)
	if old == nil {
		g.epoch++
		m.Joined, m.Classic.Phase = g.epoch, joining
		g.members[m.GetId()], g.dirtyMembers[m.GetId()] = m, true
		return nil
	}
	was, is, phase := old.GetClassic(), m.GetClassic(), g.phase()
	m.Joined, m.Epoch = old.GetJoined(), old.GetEpoch()
	is.Phase, is.Peers, is.Protocol, is.Leader, is.Share = was.GetPhase(), was.GetPeers(), was.GetProtocol(), was.GetLeader(), was.GetShare()
	// A leader that joins a stable group has seen a reason to assign anew.
	content := equalLists(was.GetProtocols(), is.GetProtocols()) && (phase == syncing || phase == stable && !was.GetLeader())
	if replacing {
		// A restarted process has forgotten what it owned, so its metadata differs though it wants the same.
		content = phase == stable && Offer(record, was.GetProtocol()) != nil && equalLists(old.GetInterests(), m.GetInterests())
		g.remove(old)
	}
	if !content || was.GetProtocolType() != is.GetProtocolType() {
		is.Phase = joining
	}
	if g.members[m.GetId()] = m; !proto.Equal(old.GroupMember, m.GroupMember) {
		g.dirtyMembers[m.GetId()] = true
	}
	return nil
}

// checkClassic returns nil if a member fits the group, in the place of old if that is not nil.
func (g *Group) checkClassic(record *storedpb.GroupMember, old *member) error {
	if record.GetClassic().GetProtocolType() == "" || g.preferred(record, old) == nil {
		return deny(peerpb.Denial_DENIAL_OTHER_PROTOCOL, "the member has no protocol type and assignor in common with the others of group %q", g.name)
	}
	count, size := 1, proto.Size(record.GetClassic())
	for _, m := range g.members {
		if m == old {
			continue
		}
		count++
		for _, p := range m.GetClassic().GetProtocols() {
			size += len(p.GetMetadata())
		}
	}
	if count > MaxMembers || size > maxClassicBytes {
		return deny(peerpb.Denial_DENIAL_FULL, "group %q would have %d members with %d bytes of metadata, and the limits are %d and %d", g.name, count, size, MaxMembers, maxClassicBytes)
	}
	return nil
}

// reconcileClassic begins a generation once every member has joined or is too late. It reports whether there are classic members.
func (g *Group) reconcileClassic(now time.Time) bool {
	if g.protocol() != Classic {
		g.stage = stage{}
		return false
	}
	g.enterStage(now)
	if late := g.stage.phase != stable && !now.Before(g.stage.due); late {
		for _, m := range g.members {
			if c := m.GetClassic(); g.stage.phase == joining && c.GetPhase() != joining || g.stage.phase == syncing && c.GetLeader() {
				g.remove(m)
			}
		}
	}
	ready := len(g.members) > 0
	for _, m := range g.members {
		ready = ready && m.GetClassic().GetPhase() == joining
	}
	if ready {
		g.beginGeneration(now)
	}
	g.enterStage(now)
	return true
}

func (g *Group) enterStage(now time.Time) {
	next, patience := stage{phase: g.phase()}, int64(0)
	for _, m := range g.members {
		if patience = max(patience, m.GetReleaseMillis()); next.phase != joining {
			next.generation = m.GetEpoch()
		}
	}
	if next.phase == joining || next.phase == syncing {
		next.due = now.Add(millis(patience))
	}
	if next.phase != g.stage.phase || next.generation != g.stage.generation {
		g.stage = next
	}
}

// beginGeneration makes the senior member the leader, and chooses the protocol that most members prefer.
func (g *Group) beginGeneration(now time.Time) {
	members, votes, chosen := g.bySeniority(), map[string]int{}, ""
	for _, m := range members {
		name := g.preferred(m.GroupMember, nil).GetName()
		if votes[name]++; votes[name] > votes[chosen] {
			chosen = name
		}
	}
	g.epoch++
	for i, m := range members {
		c := m.GetClassic()
		c.Phase, c.Peers, c.Protocol, c.Leader, c.Share = syncing, int32(len(members)), chosen, i == 0, nil
		m.Epoch, g.dirtyMembers[m.GetId()] = g.epoch, true
		g.renew(m, now)
	}
}

// Joined returns the answer to a join, or nil if there is none yet.
func (g *Group) Joined(call *peerpb.KafkaCall) (*peerpb.Generation, error) {
	m, err := g.caller(call, Classic)
	if err != nil || m.GetClassic().GetPhase() == joining {
		return nil, err
	}
	generation := generationOf(m)
	for _, other := range g.members {
		if other.GetClassic().GetLeader() {
			generation.Leader = other.GetId()
		}
	}
	if m.GetClassic().GetLeader() {
		for _, other := range g.bySeniority() {
			generation.Members = append(generation.Members, &peerpb.Generation_Peer{
				Id: other.GetId(), InstanceId: other.GetInstanceId(), Metadata: Offer(other.GroupMember, generation.GetProtocol()).GetMetadata(),
			})
		}
	}
	return generation, nil
}

func generationOf(m *member) *peerpb.Generation {
	c := m.GetClassic()
	return &peerpb.Generation{
		Number: m.GetEpoch(), ProtocolType: c.GetProtocolType(), Protocol: c.GetProtocol(), Stable: c.GetPhase() == stable, Assignment: c.GetShare().GetAssignment(),
	}
}

// checkGeneration returns nil if a call is of the member's generation, and the group is not in a phase.
func (g *Group) checkGeneration(m *member, call *peerpb.KafkaCall, not storedpb.ClassicPhase) error {
	if m.GetEpoch() == 0 || call.GetEpoch() != m.GetEpoch() {
		return deny(peerpb.Denial_DENIAL_WRONG_GENERATION, "member %q of group %q is in generation %d, not %d", m.GetId(), g.name, m.GetEpoch(), call.GetEpoch())
	}
	if g.phase() == not {
		return deny(peerpb.Denial_DENIAL_REBALANCING, "group %q is rebalancing", g.name)
	}
	return nil
}

// HeartbeatClassic renews a member's session, and says if it must join again.
func (g *Group) HeartbeatClassic(call *peerpb.KafkaCall, now time.Time) error {
	m, err := g.caller(call, Classic)
	if err != nil {
		return err
	}
	if call.GetEpoch() == m.GetEpoch() {
		g.renew(m, now)
	}
	if err := g.admits(Classic); err != nil { // Its next join is told why.
		return deny(peerpb.Denial_DENIAL_REBALANCING, "%v", err)
	}
	return g.checkGeneration(m, call, joining)
}

// Sync takes the leader's assignment. Synced has the answer.
func (g *Group) Sync(call *peerpb.KafkaCall, now time.Time) error {
	if err := g.HeartbeatClassic(call, now); err != nil {
		return err
	}
	sync, c := call.GetSync(), g.members[call.GetMemberId()].GetClassic()
	if t, p := sync.GetProtocolType(), sync.GetProtocol(); t != "" && t != c.GetProtocolType() || p != "" && p != c.GetProtocol() {
		return deny(peerpb.Denial_DENIAL_OTHER_PROTOCOL, "group %q has chosen the protocol %q of type %q", g.name, c.GetProtocol(), c.GetProtocolType())
	}
	if c.GetLeader() && c.GetPhase() == syncing {
		for id, m := range g.members {
			m.Classic.Phase, m.Classic.Share, g.dirtyMembers[id] = stable, sync.GetShares()[id], true
		}
	}
	return nil
}

// Synced returns the answer to a sync, or nil if there is none yet.
func (g *Group) Synced(call *peerpb.KafkaCall) (*peerpb.Generation, error) {
	m, err := g.caller(call, Classic)
	if err != nil {
		return nil, err
	}
	if g.checkGeneration(m, call, joining) != nil {
		return nil, deny(peerpb.Denial_DENIAL_REBALANCING, "group %q is rebalancing", g.name)
	}
	if m.GetClassic().GetPhase() != stable {
		return nil, nil
	}
	return generationOf(m), nil
}
