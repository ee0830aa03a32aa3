package keeper

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering"
)

// listBatch is how many names are held, and judged by one read of etcd.
const listBatch = 50_000

// eachBatch passes the names under some prefixes to use, which may keep them.
func (k *Keeper) eachBatch(ctx context.Context, prefixes []string, use func([]string) error) error {
	var names []string
	for _, prefix := range prefixes {
		for object, err := range k.cfg.Bucket.List(ctx, prefix) {
			if err != nil {
				return err
			}
			if names = append(names, object.Name); len(names) == listBatch {
				if err := use(names); err != nil {
					return err
				}
				names = nil
			}
		}
	}
	if len(names) == 0 {
		return nil
	}
	return use(names)
}

// sweep deletes the orphans under some prefixes. What was garbage at revision spent counts as one.
func (k *Keeper) sweep(ctx context.Context, epoch int64, prefixes []string, spent int64) (deleted int, err error) {
	err = k.eachBatch(ctx, prefixes, func(names []string) error {
		// After the listing, so that a topic which etcd lacks was deleted, and is not about to be created.
		state, err := k.readState(ctx, epoch)
		if err != nil {
			return err
		}
		orphans, err := k.orphans(ctx, state, names, spent)
		if err != nil || len(orphans) == 0 {
			return err
		}
		if _, err := k.license(ctx, state.View); err != nil {
			return err
		}
		deleted += len(orphans)
		return k.remove(ctx, orphans)
	})
	return deleted, err
}

// orphans returns those of the names whose commit can no longer succeed, and which neither the log
// nor its garbage refers to. Whatever a kept snapshot names is in one of the two.
func (k *Keeper) orphans(ctx context.Context, state *metadata.State, names []string, spent int64) (orphans []string, _ error) {
	v := state.View
	waiting, waitingTopics := map[string]bool{}, maps.Clone(v.Deleted)
	for _, g := range state.Garbage[len(garbageAt(state, spent)):] {
		for _, name := range g.GetObjects() {
			waiting[name] = true
		}
		for _, archive := range g.GetArchives() {
			waitingTopics[archive.GetTopicId()] = true
		}
	}
	suspects := map[segment.Partition]map[string]bool{}
	for _, name := range names {
		if waiting[name] {
			continue
		}
		if packSettled(v, name) && v.Packs[name] == nil {
			orphans = append(orphans, name)
		}
		if n, ok := metadata.ParseArchiveName(name); ok && !waitingTopics[n.Partition.Topic] && archiveSettled(v, n) {
			if suspects[n.Partition] == nil {
				suspects[n.Partition] = map[string]bool{}
			}
			suspects[n.Partition][name] = true
		}
	}
	for p, unnamed := range suspects {
		if err := k.acquit(ctx, v, p, unnamed); err != nil {
			return nil, err
		}
		orphans = slices.AppendSeq(orphans, maps.Keys(unnamed))
	}
	return orphans, nil
}

// packSettled reports whether a name is a pack's, and that pack is committed already or never will be.
// The end of its epoch would prove that too, but until the heir has flushed, it may be the only copy
// in the bucket of acknowledged records.
func packSettled(v *metadata.View, name string) bool {
	n, ok := tiering.ParsePackName(name)
	lane := v.Lanes[n.Lane]
	if checkpoint := lane.GetCheckpoint().GetName(); !ok || name == checkpoint {
		return false
	} else if name < checkpoint || n.Epoch < metadata.EpochFloor(v.Cluster) || lostMove(n, v.Packs[checkpoint]) {
		return true
	}
	return lane != nil && lane.Closed() && n.Epoch < lane.GetEpoch()
}

// lostMove reports whether a name is that of a try to move a checkpoint, which a lane's newest pack has beaten.
// Such tries share an epoch and a sequence. So may the pack that they move, but that has ranges.
func lostMove(n tiering.PackName, newest *storedpb.Pack) bool {
	won, ok := tiering.ParsePackName(newest.GetObject().GetName())
	return ok && won == n && len(newest.GetTopics()) == 0
}

// archiveSettled reports whether a segment or a manifest is committed already or never will be.
func archiveSettled(v *metadata.View, n metadata.ArchiveName) bool {
	topic, lane := v.Topics[n.Partition.Topic], v.Lanes[n.Tenure.Lane]
	switch {
	case n.Tenure.Epoch < metadata.EpochFloor(v.Cluster): // of a lost cluster, whose last lanes and partitions etcd may lack
		return true
	case lane == nil || n.Tenure.Epoch > lane.GetEpoch(): // etcd knows nothing of its writer
		return false
	case topic == nil:
		return true
	case n.Partition.Index >= topic.Partitions():
		return false
	}
	return n.Tenure.Epoch < lane.GetEpoch() || n.Version <= topic.Archive(n.Partition.Index).GetVersion()
}

// acquit takes the objects of a partition's tree out of suspects.
func (k *Keeper) acquit(ctx context.Context, v *metadata.View, p segment.Partition, suspects map[string]bool) error {
	topic := v.Topics[p.Topic]
	if topic == nil || p.Index >= topic.Partitions() {
		return nil
	}
	for name, err := range k.trees.Objects(ctx, p, topic.Tree(p.Index)) {
		if err != nil {
			return fmt.Errorf("look for orphans in topic %q: %w", topic.GetName(), err)
		}
		if delete(suspects, name); len(suspects) == 0 {
			break
		}
	}
	return nil
}
