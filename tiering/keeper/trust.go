package keeper

import (
	"context"
	"errors"
	"slices"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/snapshot"
)

// deleteBatch is how many objects go between two looks at the marker.
const deleteBatch = 1000

// vouch returns the bucket's snapshots if the bucket is the cluster's, and etcd is not behind it.
func (k *Keeper) vouch(ctx context.Context) ([]snapshot.Name, error) {
	names, err := snapshot.List(ctx, k.cfg.Bucket)
	if err != nil {
		return nil, err
	}
	// After the listing, so that etcd has the number of every snapshot in it, a successor's too.
	v, err := k.cfg.Meta.Sync(ctx)
	if err != nil {
		return nil, err
	}
	own := func(n snapshot.Name) bool { return n.Cluster == v.Cluster.GetId() }
	if owner, err := k.checkMarker(ctx); err != nil {
		if owner != "" && slices.ContainsFunc(names, func(n snapshot.Name) bool { return own(n) || k.succeeds(n, owner) }) {
			err = apierr.New(apierr.Refused, "%w; a restore has taken the bucket over", err)
			k.cfg.Fail(err)
		}
		return nil, err
	}
	if err := checkKnown(v, k.cfg.Bucket, names); err != nil {
		k.cfg.Fail(err)
		return nil, err
	}
	return names, nil
}

// CheckCurrent fails with metadata.ErrRolledBack if the bucket has a snapshot that etcd doesn't know of.
func CheckCurrent(ctx context.Context, meta *metadata.Store, store bucket.Store) error {
	names, err := snapshot.List(ctx, store)
	if err != nil {
		return err
	}
	v, err := meta.Sync(ctx)
	if err != nil {
		return err
	}
	return checkKnown(v, store, names)
}

// checkKnown needs a view from after the listing.
func checkKnown(v *metadata.View, store bucket.Store, names []snapshot.Name) error {
	for _, name := range names {
		if name.Cluster == v.Cluster.GetId() && name.Sequence > v.Keeper.GetSequence() {
			return apierr.New(apierr.Refused, "%w: it knows of %d snapshots, but the bucket holds %s; point --etcd at the cluster's current etcd, "+
				"or rebuild an empty one with: silt restore", metadata.ErrRolledBack, v.Keeper.GetSequence(), store.URL(name.String()))
		}
	}
	return nil
}

// succeeds reports whether a snapshot is of the bucket's owner, and from a later restore than this cluster.
func (k *Keeper) succeeds(name snapshot.Name, owner string) bool {
	return name.Cluster == owner && name.Generation > int64(len(k.cfg.Meta.View().Cluster.GetAncestors()))
}

// checkMarker fails unless the bucket's marker is the cluster's. owner is whom it names.
func (k *Keeper) checkMarker(ctx context.Context) (owner string, err error) {
	owner, err = tiering.ReadMarker(ctx, k.cfg.Bucket)
	switch id := k.cfg.Meta.View().Cluster.GetId(); {
	case err != nil || owner == id:
		return owner, err
	case owner == "":
		return "", apierr.New(apierr.Refused, "%w: %s has no marker of cluster %s", tiering.ErrWrongBucket, k.cfg.Bucket.URL(""), id)
	default:
		return owner, apierr.New(apierr.Refused, "%w: %s belongs to cluster %s, not to %s", tiering.ErrWrongBucket, k.cfg.Bucket.URL(""), owner, id)
	}
}

// CheckDeletionOn fails from a restore until the operator agrees to deletion.
func CheckDeletionOn(v *metadata.View) error {
	if v.Keeper.GetDeletionOff() {
		return apierr.New(apierr.Refused, "this cluster was restored, and deletes nothing until you run: silt cluster allow-deletion")
	}
	return nil
}

// license comes before any deletion. It returns the bucket's snapshots, or why the view, which must
// have been read before, is no evidence about that bucket.
func (k *Keeper) license(ctx context.Context, v *metadata.View) ([]snapshot.Name, error) {
	if err := CheckDeletionOn(v); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	names, err := k.vouch(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if foreign(name, v) {
			return nil, apierr.New(apierr.Refused, "%s is a snapshot of another cluster, whose objects may be in this bucket; "+
				"nothing is deleted while it is there", k.cfg.Bucket.URL(name.String()))
		}
	}
	return names, k.checkNewest(ctx)
}

// checkNewest reads the newest snapshot. While that fails, the older ones are all that a restore has.
func (k *Keeper) checkNewest(ctx context.Context) error {
	for {
		newest := Newest(k.cfg.Meta.View()).GetName()
		name, ok := snapshot.ParseName(newest)
		if !ok {
			return errors.New("etcd names no snapshot")
		}
		_, err := snapshot.Read(ctx, k.cfg.Bucket, name)
		if apierr.CodeOf(err) != apierr.Damaged {
			return err
		}
		// An erasure may have replaced it just now.
		if Newest(k.cfg.Meta.View()).GetName() == newest {
			k.unreadable.Store(true)
			return err
		}
	}
}

// foreign reports whether a snapshot is not of the cluster, of its ancestors, or of a restore that one of them overtook.
func foreign(name snapshot.Name, v *metadata.View) bool {
	overtaken := name.Generation > 0 && name.Generation <= int64(len(v.Cluster.GetAncestors()))
	return !overtaken && !slices.Contains(v.ClusterIDs(), name.Cluster)
}

// remove deletes objects for as long as etcd is trusted and no restore has taken the bucket.
func (k *Keeper) remove(ctx context.Context, names []string) error {
	for batch := range slices.Chunk(names, deleteBatch) {
		if err := k.removeBatch(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) removeBatch(ctx context.Context, names []string) error {
	ctx, cancel := context.WithTimeout(ctx, stepPatience)
	defer cancel()
	if _, err := k.checkMarker(ctx); err != nil {
		return err
	}
	if err := context.Cause(k.cfg.Meta.Life()); err != nil {
		return err
	}
	return k.cfg.Bucket.Delete(ctx, names...)
}
