package metadata

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata/kv"
)

// OffsetStride is the step by which the offset limit rises.
const OffsetStride = 1_000_000_000_000

// ErrNotKeeper means that another agent writes the snapshots.
var ErrNotKeeper = errors.New("another agent writes the snapshots now")

// OffsetLimit returns the offset past which no partition is flushed. A snapshot states each limit
// before it applies, which is how a restore knows what a lost cluster can have given out.
func (v *View) OffsetLimit() int64 { return max(v.Keeper.GetOffsetLimit(), 2*OffsetStride) }

// NextOffsetLimit returns a limit that leaves every partition at least one stride.
func (v *View) NextOffsetLimit() int64 {
	limit := v.OffsetLimit()
	for _, t := range v.Topics {
		for p := range t.Partitions() {
			limit = max(limit, (t.Flushed(p)/OffsetStride+2)*OffsetStride)
		}
	}
	return limit
}

// checkOffsetLimit needs no comparison in the transaction, since the limit never falls.
func (v *View) checkOffsetLimit(pack *storedpb.Pack) error {
	for _, ranges := range pack.GetTopics() {
		for i, p := range ranges.GetPartitions() {
			if t := v.Topics[ranges.GetTopicId()]; t != nil && ranges.GetStarts()[i]+ranges.GetLengths()[i] > v.OffsetLimit() {
				return fmt.Errorf("partition %d of topic %q can't be flushed past offset %d until a snapshot is written (see: silt cluster status)",
					p, t.GetName(), v.OffsetLimit())
			}
		}
	}
	return nil
}

// ClaimKeeper makes an agent the keeper in place of the one of the given epoch.
func (s *Store) ClaimKeeper(ctx context.Context, from int64, owner *storedpb.Agent) error {
	return s.editKeeper(ctx, func(k *storedpb.Keeper) error {
		switch {
		case k.GetEpoch() == from:
			k.Epoch, k.Owner = from+1, owner
		case k.GetOwner().GetIncarnation() != owner.GetIncarnation():
			return ErrNotKeeper
		}
		return nil
	})
}

// EditKeeper changes the keeper's record unless its epoch is over. change may be called on its own
// result, and must then leave that as it is.
func (s *Store) EditKeeper(ctx context.Context, epoch int64, change func(*storedpb.Keeper) error) error {
	return s.editKeeper(ctx, func(k *storedpb.Keeper) error {
		if k.GetEpoch() != epoch {
			return ErrNotKeeper
		}
		return change(k)
	})
}

// AllowDeletion turns deletion on after a restore.
func (s *Store) AllowDeletion(ctx context.Context) error {
	return s.editKeeper(ctx, func(k *storedpb.Keeper) error {
		k.DeletionOff = false
		return nil
	})
}

func (s *Store) editKeeper(ctx context.Context, change func(*storedpb.Keeper) error) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		before := &storedpb.Keeper{}
		proto.Merge(before, v.Keeper)
		after := proto.CloneOf(before)
		if err := change(after); err != nil || proto.Equal(before, after) {
			return err
		}
		t.unchanged(v, keeperKey)
		t.put(keeperKey, after)
		return nil
	})
	return err
}

// Disk is a disk that may hold journals. A lane forgets a disk that was down when its journal was
// replaced, so an erase goes by these instead.
type Disk struct {
	// Agent is the last that ran on it.
	*storedpb.Agent
	revision int64
}

// EnrolDisk lists an agent's disk, which must come before it takes a journal.
func (s *Store) EnrolDisk(ctx context.Context, agent *storedpb.Agent) error {
	return s.retry(ctx, func() error {
		var t txn
		t.put(disksPrefix+agent.GetDiskId(), agent)
		_, err := s.send(ctx, &t)
		return err
	})
}

// Disks returns the enrolled disks, by id.
func (s *Store) Disks(ctx context.Context) (map[string]Disk, error) {
	pairs, _, err := s.scan(ctx, disksPrefix)
	disks := map[string]Disk{}
	for _, pair := range pairs {
		disk := Disk{Agent: &storedpb.Agent{}, revision: pair.Revision}
		if err := storedpb.Unseal(pair.Value, disk.Agent); err != nil {
			return nil, fmt.Errorf("etcd key %s can't be read: %w", pair.Key, err)
		}
		disks[disk.GetDiskId()] = disk
	}
	return disks, err
}

// ForgetDisk unlists a disk, unless an agent has started on it since it was read.
func (s *Store) ForgetDisk(ctx context.Context, disk Disk) error {
	return s.retry(ctx, func() error {
		var t txn
		t.require(kv.RevisionIs, disksPrefix+disk.GetDiskId(), disk.revision)
		t.remove(kv.Delete, disksPrefix+disk.GetDiskId())
		if _, err := s.send(ctx, &t); !errors.Is(err, errConflict) {
			return err
		}
		return nil
	})
}
