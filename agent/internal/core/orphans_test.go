package core

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/silt/silt/agent/internal/mesh"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// scene has agents a to d, all well. a runs lane 1 at epoch 5 on the disks of a, b and c.
type scene struct {
	record *storedpb.Lane
	lanes  map[string]*storedpb.Lane
	peers  map[string]*mesh.Peer
	now    time.Time
}

func newScene() *scene {
	s := &scene{peers: map[string]*mesh.Peer{}, now: time.Unix(1000, 0)}
	for _, id := range []string{"a", "b", "c", "d"} {
		s.join(id, id)
	}
	s.peers["a"].Pong.Lanes = []*siltv1.LaneStatus{{Id: "1", Epoch: 5, State: siltv1.LaneState_LANE_STATE_SERVING}}
	s.record = &storedpb.Lane{Id: "1", Epoch: 5, Owner: &storedpb.Agent{DiskId: "a", Name: "a", Incarnation: "i"}, Journal: &storedpb.Journal{
		Quorum: 2, Members: []*storedpb.Member{{DiskId: "a"}, {DiskId: "b"}, {DiskId: "c"}},
	}}
	s.lanes = map[string]*storedpb.Lane{"1": s.record}
	return s
}

func (s *scene) join(id, name string) {
	s.peers[id] = &mesh.Peer{Agent: &storedpb.Agent{DiskId: id, Name: name}, Asked: s.now, Pong: &peerpb.Pong{State: siltv1.AgentState_AGENT_STATE_SERVING}}
}

func (s *scene) silence()   { s.peers["a"].Pong, s.peers["a"].Err = nil, errors.New("no answer") }
func (s *scene) stall()     { s.peers["a"].Pong.Lanes[0].State = siltv1.LaneState_LANE_STATE_STALLED }
func (s *scene) restart()   { s.peers["a"].Pong.Lanes = nil }
func (s *scene) closeLane() { s.restart(); s.record.Owner.Incarnation, s.record.Journal = "", nil }

func (s *scene) suspect(id string, epoch int64) {
	s.peers[id].Pong.Suspects = map[string]int64{"1": epoch}
}

func (s *scene) mesh() map[string]mesh.Peer {
	peers := map[string]mesh.Peer{}
	for id, p := range s.peers {
		peers[id] = *p
	}
	return peers
}

func TestStandingOf(t *testing.T) {
	for _, c := range []struct {
		name, self string
		change     func(*scene)
		want       standing
	}{
		{"all is well", "b", func(*scene) {}, owned},
		{"others' suspicion alone", "b", func(s *scene) { s.suspect("c", 5) }, owned},
		{"closed", "b", (*scene).closeLane, orphaned},
		{"owner not heard of", "b", func(s *scene) { delete(s.peers, "a") }, owned},
		{"owner not pinged yet", "b", func(s *scene) { s.peers["a"].Pong = nil }, owned},
		{"silent from here", "b", (*scene).silence, suspected},
		{"silent to both replicas", "b", func(s *scene) { s.silence(); s.suspect("c", 5) }, orphaned},
		{"a suspicion of an earlier epoch", "b", func(s *scene) { s.silence(); s.suspect("c", 4) }, suspected},
		{"a bystander's word", "b", func(s *scene) { s.silence(); s.suspect("d", 5) }, suspected},
		{"a bystander's own view", "d", func(s *scene) { s.silence(); s.suspect("c", 5) }, suspected},
		{"silent without a lease", "b", func(s *scene) { s.silence(); s.peers["a"].Unlisted = s.now }, orphaned},
		{"silent before its first journal", "b", func(s *scene) { s.silence(); s.record.Journal = nil }, orphaned},
		{"back on a blank disk", "b", func(s *scene) { s.silence(); s.join("e", "a") }, orphaned},
		{"restarted", "b", (*scene).restart, orphaned},
		{"its own lane after a restart", "a", func(s *scene) { s.restart(); s.peers["a"].Asked = time.Time{} }, orphaned},
		{"an answer from before the claim", "b", func(s *scene) { s.restart(); s.peers["a"].Asked = time.Time{} }, owned},
		{"lease just lost", "b", func(s *scene) { s.peers["a"].Unlisted = s.now.Add(1 - unlistedPatience) }, owned},
		{"lease long lost", "b", func(s *scene) { s.peers["a"].Unlisted = s.now.Add(-unlistedPatience) }, orphaned},
		{"stalled", "b", (*scene).stall, suspected},
		{"stalled, say both replicas", "b", func(s *scene) { s.stall(); s.suspect("c", 5) }, orphaned},
	} {
		s := newScene()
		c.change(s)
		if got := standingOf(s.record, s.mesh(), c.self, s.now.Add(-time.Second), s.now); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestHeirs(t *testing.T) {
	busy := func(s *scene, id string) {
		s.lanes["of "+id] = &storedpb.Lane{Owner: &storedpb.Agent{DiskId: id, Incarnation: "i"}}
	}
	for _, c := range []struct {
		name   string
		change func(*scene)
		want   string
	}{
		{"a restarted owner is its own heir", (*scene).restart, "[a b c d]"},
		{"a stalled one is not", (*scene).stall, "[b c d]"},
		{"holders of the journal, the least busy first", func(s *scene) { s.silence(); busy(s, "b") }, "[c b d]"},
		{"a blank disk has no claim by its name", func(s *scene) { s.silence(); s.join("e", "a") }, "[b c d e]"},
		{"except to a closed lane", func(s *scene) { s.closeLane(); s.silence(); s.join("e", "a") }, "[e b c d]"},
		{"none that is draining, broken or without a lease", func(s *scene) {
			s.restart()
			s.peers["a"].Pong.State, s.peers["b"].Pong.DiskProblem, s.peers["c"].Unlisted = siltv1.AgentState_AGENT_STATE_DRAINING, "full", s.now
		}, "[d]"},
	} {
		s := newScene()
		c.change(s)
		if got := fmt.Sprint(heirs(s.record, &metadata.View{Lanes: s.lanes}, s.mesh())); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}
