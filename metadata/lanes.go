package metadata

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/segment"
)

// ErrDeposed means that the lane has a later epoch than the caller's.
var ErrDeposed = errors.New("the lane has a newer owner")

// Tenure is one owner's hold on a lane.
type Tenure struct {
	Lane  string
	Epoch int64
}

const epochsPerGeneration = 10_000_000

// EpochFloor returns the epoch below which no lane of a cluster has ever been. Each restore raises
// it, so that no object of a lost cluster looks like an upload under way.
func EpochFloor(cluster *storedpb.Cluster) int64 {
	return int64(len(cluster.GetAncestors())) * epochsPerGeneration
}

// hold makes t depend on the tenure, and returns a copy of the lane's record.
func (t *txn) hold(v *View, tenure Tenure) (*storedpb.Lane, error) {
	lane := v.Lanes[tenure.Lane]
	if lane == nil || lane.GetEpoch() != tenure.Epoch {
		return nil, fmt.Errorf("%w: lane %s is at epoch %d, not %d", ErrDeposed, tenure.Lane, lane.GetEpoch(), tenure.Epoch)
	}
	t.unchanged(v, lanesPrefix+tenure.Lane)
	return proto.CloneOf(lane), nil
}

// Claim takes a lane over from a tenure, or creates it if the tenure's epoch is 0. The record that it
// returns names the journal that earlier owners can no longer replace.
func (s *Store) Claim(ctx context.Context, from Tenure, owner *storedpb.Agent) (*storedpb.Lane, error) {
	var claimed *storedpb.Lane
	_, err := s.update(ctx, func(v *View, t *txn) (err error) {
		claimed = v.Lanes[from.Lane]
		epoch := max(from.Epoch, EpochFloor(v.Cluster)) + 1
		switch {
		case claimed.GetEpoch() == epoch && claimed.GetOwner().GetIncarnation() == owner.GetIncarnation():
			return nil
		case claimed == nil && from.Epoch == 0:
			claimed = &storedpb.Lane{Id: from.Lane}
			t.unchanged(v, lanesPrefix+from.Lane)
		default:
			if claimed, err = t.hold(v, from); err != nil {
				return err
			}
		}
		claimed.Epoch, claimed.Owner = epoch, owner
		t.put(lanesPrefix+from.Lane, claimed)
		return nil
	})
	return claimed, err
}

// SwitchJournal names a lane's next journal in place of old.
func (s *Store) SwitchJournal(ctx context.Context, tenure Tenure, old *storedpb.JournalID, next *storedpb.Journal) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		lane, err := t.hold(v, tenure)
		if err != nil {
			return err
		}
		switch named := lane.GetJournal().GetId(); {
		case named.Compare(next.GetId()) == 0:
			return nil
		case named.Compare(old) != 0:
			return fmt.Errorf("%w: lane %s has another journal than its owner gave it", ErrDeposed, tenure.Lane)
		}
		lane.Journal, lane.Abandoned = next, nil
		t.put(lanesPrefix+tenure.Lane, lane)
		return nil
	})
	return err
}

// CommitPack makes an uploaded pack part of the log. The names of a lane's packs must ascend.
func (s *Store) CommitPack(ctx context.Context, tenure Tenure, pack *storedpb.Pack) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		lane, err := t.hold(v, tenure)
		if err != nil || lane.GetCheckpoint().GetName() >= pack.GetObject().GetName() {
			return err
		}
		if err := v.checkOffsetLimit(pack); err != nil {
			return err
		}
		// Only the lane's owner flushes or moves its partitions, so comparing the lane covers these too.
		for _, ranges := range pack.GetTopics() {
			topic := v.Topics[ranges.GetTopicId()]
			for i, p := range ranges.GetPartitions() {
				if topic != nil && (topic.Lane(p) != tenure.Lane || topic.Flushed(p) != ranges.GetStarts()[i]) {
					return fmt.Errorf("%w: partition %d of topic %q is flushed up to %d in lane %s, not up to %d in lane %s",
						ErrDeposed, p, topic.GetName(), topic.Flushed(p), topic.Lane(p), ranges.GetStarts()[i], tenure.Lane)
				}
			}
		}
		t.putPack(lane, pack)
		return nil
	})
	return err
}

// MoveCheckpoint commits a pack that has nothing but the checkpoint of the pack named from. It does nothing
// unless that is still the lane's newest, so of several such moves at most one lands. Its name must sort after from.
func (s *Store) MoveCheckpoint(ctx context.Context, tenure Tenure, from string, pack *storedpb.Pack) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		lane, err := t.hold(v, tenure)
		if err == nil && lane.GetCheckpoint().GetName() == from {
			t.putPack(lane, pack)
		}
		return err
	})
	return err
}

func (t *txn) putPack(lane *storedpb.Lane, pack *storedpb.Pack) {
	lane.Checkpoint = pack.GetObject()
	t.put(lanesPrefix+lane.GetId(), lane)
	t.put(packKey(pack), pack)
}

// CloseLane ends a tenure whose every acknowledged entry is flushed. The lane then needs no disk.
func (s *Store) CloseLane(ctx context.Context, tenure Tenure) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		// Whoever finds the lane without a journal, this close or a claim after it came first.
		if lane := v.Lanes[tenure.Lane]; lane.GetEpoch() > tenure.Epoch && lane.GetJournal() == nil {
			return nil
		}
		lane, err := t.hold(v, tenure)
		if err != nil {
			return err
		}
		lane.Epoch++
		lane.Owner.Incarnation, lane.Journal, lane.Abandoned = "", nil, nil
		t.put(lanesPrefix+tenure.Lane, lane)
		return nil
	})
	return err
}

// Abandon lets a lane's heir do without some disks of a journal. It does nothing if the lane has
// moved on to another journal.
func (s *Store) Abandon(ctx context.Context, laneID string, journal *storedpb.JournalID, disks []string) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		lane := proto.CloneOf(v.Lanes[laneID])
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(lane.GetAbandoned(), disks))))
		if lane.GetJournal() == nil || lane.GetJournal().GetId().Compare(journal) != 0 || len(all) == len(lane.GetAbandoned()) {
			return nil
		}
		lane.Abandoned = all
		t.unchanged(v, lanesPrefix+laneID)
		t.put(lanesPrefix+laneID, lane)
		return nil
	})
	return err
}

// RecordGaps stores the offsets of one topic that a tenure skips, in place of any that it meant to skip before.
func (s *Store) RecordGaps(ctx context.Context, tenure Tenure, gaps *storedpb.Gaps) error {
	key := gapsKey(gaps.GetTopicId(), tenure.Lane, tenure.Epoch)
	_, err := s.update(ctx, func(v *View, t *txn) error {
		if _, err := t.hold(v, tenure); err != nil || v.Topics[gaps.GetTopicId()] == nil {
			return err
		}
		stored, err := s.get(ctx, key)
		if err != nil {
			return err
		}
		if earlier := (&storedpb.Gaps{}); stored.Revision != 0 && storedpb.Unseal(stored.Value, earlier) == nil &&
			slices.Equal(earlier.GetPartitions(), gaps.GetPartitions()) && slices.Equal(earlier.GetStarts(), gaps.GetStarts()) {
			return nil
		}
		t.require(kv.Exists, topicsPrefix+gaps.GetTopicId(), 0)
		t.require(kv.RevisionIs, key, stored.Revision)
		t.put(key, gaps)
		return nil
	})
	return err
}

// MaxTopicsPerMove keeps a move within one transaction, also when each topic has the most partitions.
const MaxTopicsPerMove = 24

// Move gives partitions to another lane, each under the epoch in epochs. They move together or not at all.
func (s *Store) Move(ctx context.Context, from, to Tenure, epochs map[segment.Partition]int32) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		changed := map[string]*storedpb.Topic{}
		for p, epoch := range epochs {
			topic := v.Topics[p.Topic]
			if topic == nil || topic.GetEpochs()[p.Index] >= epoch {
				continue
			}
			if changed[p.Topic] == nil {
				changed[p.Topic] = proto.CloneOf(topic.Topic)
			}
			record := changed[p.Topic]
			record.Placement[p.Index], record.Epochs[p.Index] = slotOf(record, to.Lane), epoch
		}
		if len(changed) == 0 {
			return nil
		}
		for _, tenure := range []Tenure{from, to} {
			if _, err := t.hold(v, tenure); err != nil {
				return err
			}
		}
		for id, record := range changed {
			t.unchanged(v, topicsPrefix+id)
			t.put(topicsPrefix+id, record)
		}
		return nil
	})
	return err
}

// slotOf returns a lane's index in a topic's list, adding it if need be.
func slotOf(topic *storedpb.Topic, lane string) int32 {
	if !slices.Contains(topic.GetLanes(), lane) {
		topic.Lanes = append(topic.Lanes, lane)
	}
	return int32(slices.Index(topic.GetLanes(), lane))
}
