package core

import (
	"github.com/silt/silt/agent/internal/lane"
	"github.com/silt/silt/agent/internal/mesh"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// agents shows the mesh to lanes.
type agents struct {
	*mesh.Mesh
	meta *metadata.Store
}

func (a agents) Candidates() []lane.Candidate {
	journals := map[string]int{}
	for _, l := range a.meta.View().Lanes {
		for _, m := range l.GetJournal().GetMembers() {
			journals[m.GetDiskId()]++
		}
	}
	var candidates []lane.Candidate
	for id, p := range a.Peers() {
		if usable(p) {
			candidates = append(candidates, lane.Candidate{
				Member:   &storedpb.Member{DiskId: id, Name: p.GetName(), Zone: p.GetZone()},
				Draining: !serving(p), Journals: journals[id],
			})
		}
	}
	return candidates
}

func (a agents) Replaced(m *storedpb.Member) bool {
	return replaced(a.Peers(), m.GetDiskId(), m.GetName())
}

// usable reports whether an agent's disk could take a new journal.
func usable(p mesh.Peer) bool { return p.Pong != nil && p.Pong.GetDiskProblem() == "" }

// serving reports whether an agent could also take a lane.
func serving(p mesh.Peer) bool {
	return usable(p) && p.Pong.GetState() == siltv1.AgentState_AGENT_STATE_SERVING
}

// replaced reports whether the named agent answers from another disk than the given one.
func replaced(peers map[string]mesh.Peer, diskID, name string) bool {
	for id, p := range peers {
		if p.Pong != nil && p.GetName() == name && id != diskID {
			return peers[diskID].Pong == nil
		}
	}
	return false
}

func count(peers map[string]mesh.Peer, test func(mesh.Peer) bool) (n int) {
	for _, p := range peers {
		if test(p) {
			n++
		}
	}
	return n
}

// running returns an agent's word on a lane at an epoch or a later one, or nil.
func running(p mesh.Peer, record *storedpb.Lane) *siltv1.LaneStatus {
	for _, status := range p.Pong.GetLanes() {
		if status.GetId() == record.GetId() && status.GetEpoch() >= record.GetEpoch() {
			return status
		}
	}
	return nil
}
