package archive

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
)

// Sweep turns what nothing needs any more into garbage: the archives of deleted topics, and spent
// packs. A lane's newest pack goes only if the agent serves that lane, or nobody does.
func (a *Archiver) Sweep(ctx context.Context) error {
	if _, err := a.sync(ctx); err != nil {
		return err
	}
	return a.sweep(ctx, true)
}

// sweep leaves what belongs to other agents to them, unless all is set. Doing it twice is harmless.
func (a *Archiver) sweep(ctx context.Context, all bool) (failure error) {
	v, tenures := a.cfg.Meta.View(), a.cfg.Tenures()
	// What belongs to no agent falls to the first.
	first := all || len(v.Agents) > 0 && slices.Min(slices.Collect(maps.Keys(v.Agents))) == a.cfg.DiskID
	mine := map[string]bool{}
	for id, lane := range v.Lanes {
		tenure := metadata.Tenure{Lane: id, Epoch: lane.GetEpoch()}
		mine[id] = slices.Contains(tenures, tenure) || lane.Closed() && first
		if pack := v.Packs[lane.GetCheckpoint().GetName()]; mine[id] && len(pack.GetTopics()) > 0 && v.Spent(pack) {
			if err := a.moveCheckpoint(ctx, tenure, pack); !overtaken(err) {
				failure = cmp.Or(failure, err)
			}
		}
	}

	v = a.cfg.Meta.View()
	var names []string
	for name, pack := range v.Packs {
		if (all || mine[pack.GetLane()]) && v.Retirable(pack) {
			names = append(names, name)
		}
	}
	// Each step is committed, so the next call goes on from where this one had to stop.
	ctx, cancel := context.WithTimeout(ctx, 6*etcdPatience)
	defer cancel()
	failure = cmp.Or(failure, a.cfg.Meta.RetirePacks(ctx, names))
	for id := range v.Deleted {
		if first {
			failure = cmp.Or(failure, a.cfg.Meta.DiscardTopic(ctx, id))
		}
	}
	return failure
}

// moveCheckpoint gives an idle lane's checkpoint a pack of its own. Otherwise its last records
// would stay in the bucket a second time, beyond retention and erasure.
func (a *Archiver) moveCheckpoint(ctx context.Context, tenure metadata.Tenure, old *storedpb.Pack) error {
	v, err := a.sync(ctx)
	if err != nil {
		return err
	}
	reader := a.newReader()
	defer reader.Close()
	checkpoint, err := reader.Checkpoint(ctx, metadata.PackRef(old.GetObject()))
	if err != nil {
		return err
	}
	pack, err := segment.BuildPack(v.Cluster.GetId(), nil, checkpoint)
	if err != nil {
		return err
	}
	ref := pack.Ref(nameAfter(old.GetObject().GetName(), tenure))
	if err := a.cfg.Bucket.Put(ctx, ref.Name, pack, ref.Size); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	return a.cfg.Meta.MoveCheckpoint(ctx, tenure, old.GetObject().GetName(), &storedpb.Pack{
		Object: metadata.PackObject(ref),
		Lane:   tenure.Lane, Time: a.cfg.Now().UnixMilli(),
	})
}

// nameAfter returns a name under a tenure that sorts after that of the lane's newest pack, and
// before that of its next flush.
func nameAfter(newest string, tenure metadata.Tenure) string {
	stem, prefix := strings.TrimSuffix(newest, ".pack"), fmt.Sprintf("packs/%s/%010d-", tenure.Lane, tenure.Epoch)
	if !strings.HasPrefix(stem, prefix) {
		stem = fmt.Sprintf("%s%010d-", prefix, 0)
	}
	return stem + strings.ToLower(rand.Text()[:8]) + ".pack"
}
