package core

import (
	"cmp"
	"slices"
	"time"

	"github.com/silt/silt/agent/internal/mesh"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// unlistedPatience is how long an owner that answers its peers may be without etcd. After an
// outage of etcd every lease may have ended, and owners need a moment to register again.
const unlistedPatience = 5 * time.Second

// firstJournalPatience is how long an owner that doesn't answer gets to give its lane a journal.
// Until then there are no replicas to agree, and the fault may lie with the agent that asks.
const firstJournalPatience = time.Second

// standing is what an agent makes of a lane that it doesn't run. A mistake costs a needless
// failover, never a record.
type standing int

const (
	owned standing = iota
	// suspected: the owner seems lost from here, but not yet to enough others.
	suspected
	orphaned
)

// standingOf judges a lane whose present epoch this agent first saw at the time seen.
func standingOf(record *storedpb.Lane, peers map[string]mesh.Peer, self string, seen, now time.Time) standing {
	ownerID := record.GetOwner().GetDiskId()
	owner, known := peers[ownerID]
	status := running(owner, record)
	switch {
	case record.Closed():
		return orphaned
	case !known || owner.Pong == nil && owner.Err == nil: // not pinged yet
		return owned
	case owner.Pong == nil && (!owner.Unlisted.IsZero() || replaced(peers, ownerID, owner.GetName())):
		return orphaned
	case owner.Pong == nil && record.GetJournal() == nil:
		if now.Sub(seen) >= firstJournalPatience {
			return orphaned
		}
		return owned
	case owner.Pong != nil && status == nil:
		// It has restarted or given the lane up, unless the answer is from before its claim.
		if ownerID == self || owner.Asked.After(seen) {
			return orphaned
		}
		return owned
	case owner.Pong != nil && !owner.Unlisted.IsZero() && now.Sub(owner.Unlisted) >= unlistedPatience:
		return orphaned
	case owner.Pong != nil && status.GetState() != siltv1.LaneState_LANE_STATE_STALLED:
		return owned
	}
	agreeing := 0
	for _, m := range record.GetJournal().GetMembers() {
		id := m.GetDiskId()
		if id != ownerID && (id == self || peers[id].Pong.GetSuspects()[record.GetId()] == record.GetEpoch()) {
			agreeing++
		}
	}
	if agreeing >= record.GetJournal().Blocking() {
		return orphaned
	}
	return suspected
}

// heirs orders the agents that could take a lane: its last owner, then those that hold its journal,
// then those with the fewest lanes.
func heirs(record *storedpb.Lane, v *metadata.View, peers map[string]mesh.Peer) []string {
	lanes := map[string]int{}
	for _, l := range v.Lanes {
		if !l.Closed() {
			lanes[l.GetOwner().GetDiskId()]++
		}
	}
	rank := func(id string) int {
		switch {
		case peers[id].GetName() == record.GetOwner().GetName() && (record.GetJournal() == nil || id == record.GetOwner().GetDiskId()):
			return 0
		case record.GetJournal().Has(id):
			return 1
		}
		return 2
	}
	var ids []string
	for id, p := range peers {
		if serving(p) && p.Unlisted.IsZero() && running(p, record) == nil {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b string) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(lanes[a], lanes[b]), cmp.Compare(a, b))
	})
	return ids
}
