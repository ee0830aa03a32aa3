package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/silt/silt/agent/internal/journal"
	"github.com/silt/silt/agent/internal/peer"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/keeper"
)

const (
	etcdPatience = 5 * time.Second
	// A running cluster's bucket gets this long to answer before the agent starts without it.
	bucketPatience = 2 * time.Second
	// A founder gets this long to mark the bucket before another agent does.
	founderPatience = 3 * time.Second
)

// join opens the disk and the metadata, and proves that they and the bucket belong to one cluster.
// Until that is proved it changes none of them.
func (c *Core) join(ctx context.Context) (_ *tiering.Marked, err error) {
	if c.disk, err = journal.Open(c.cfg.Disk, c.cfg.JournalBudget, c.cfg.Logger); err != nil {
		return nil, fmt.Errorf("open the journals in the data folder: %w", err)
	}
	opening, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	c.meta, err = metadata.Open(opening, c.cfg.KV, metadata.Options{Prefix: c.cfg.EtcdPrefix, Compact: c.cfg.CompactEtcd, Logger: c.cfg.Logger})
	if err != nil {
		return nil, fmt.Errorf("read the cluster's metadata (check --etcd): %w", err)
	}

	cluster := c.meta.View().Cluster
	diskCluster, head := c.disk.Seen()
	if diskCluster != "" && diskCluster != cluster.GetId() {
		holds := "no cluster"
		if cluster != nil {
			holds = "cluster " + cluster.GetId()
		}
		return nil, fmt.Errorf("the data folder belongs to cluster %s, but etcd holds %s; check --etcd and --data", diskCluster, holds)
	}
	if err := c.meta.Require(head); err != nil {
		return nil, err
	}
	founder := false
	if cluster == nil {
		if cluster, founder, err = c.found(ctx); err != nil {
			return nil, err
		}
	}
	if want := c.cfg.Replicas; want != 0 && want != int(cluster.GetReplicas()) {
		return nil, fmt.Errorf("the cluster was created with --replicas %d, not %d", cluster.GetReplicas(), want)
	}
	if err := c.mark(ctx, founder); err != nil {
		return nil, err
	}

	store := &tiering.Marked{Store: c.cfg.Bucket, Cluster: cluster}
	checking, cancel := context.WithTimeout(ctx, bucketPatience)
	defer cancel()
	if err := store.Check(checking); errors.Is(err, tiering.ErrWrongBucket) || errors.Is(err, bucket.ErrSetup) {
		return nil, err
	} else if err != nil {
		c.cfg.Logger.Warn("the bucket doesn't answer; starting without it, and keeping records in the journal until it does", "error", err)
	} else if err := keeper.CheckCurrent(checking, c.meta, store); errors.Is(err, metadata.ErrRolledBack) {
		// A blank disk has seen no revision, so only the bucket can show it an old etcd. If the
		// listing fails, the keeper looks again.
		return nil, err
	}
	if cluster.GetReplicas() == 1 {
		c.cfg.Logger.Warn("this cluster keeps 1 replica: if the disk is lost, so are the records that are not flushed yet")
	}
	return store, c.disk.Bind(cluster.GetId(), c.meta.View().Head)
}

// found creates a cluster in an empty etcd, unless the bucket has one. Another agent may be first.
func (c *Core) found(ctx context.Context) (_ *storedpb.Cluster, founder bool, _ error) {
	marker, err := tiering.ReadMarker(ctx, c.cfg.Bucket)
	if err != nil {
		return nil, false, fmt.Errorf("check the bucket (--bucket, --s3-endpoint): %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	if marker != "" {
		v, err := c.meta.Sync(ctx)
		if err != nil {
			return nil, false, err
		}
		if v.Cluster == nil {
			return nil, false, fmt.Errorf("the bucket %s belongs to cluster %s, but etcd holds no cluster; check --etcd and --bucket, or if etcd is lost see `silt restore --help`",
				c.cfg.Bucket.URL(""), marker)
		}
		return v.Cluster, false, nil
	}
	proposed := &storedpb.Cluster{
		Id: uuid.NewString(), Replicas: int32(cmp.Or(c.cfg.Replicas, c.cfg.DefaultReplicas)),
		Bucket: c.cfg.Bucket.URL(""), PeerSecret: []byte(rand.Text()),
	}
	cluster, err := c.meta.CreateCluster(ctx, proposed)
	return cluster, cluster.GetId() == proposed.GetId(), err
}

// mark returns once the cluster's marker has been written. Only the founder writes it, unless that
// has died, so agents that were given different buckets can't each mark their own.
func (c *Core) mark(ctx context.Context, founder bool) error {
	v := c.meta.View()
	for deadline := time.Now().Add(founderPatience); !founder && !v.Cluster.GetMarked() && time.Now().Before(deadline); v = c.meta.View() {
		if err := await.Wake(ctx, v.Replaced(), time.Until(deadline)); err != nil {
			return err
		}
	}
	if v.Cluster.GetMarked() {
		return nil
	}
	if url := c.cfg.Bucket.URL(""); url != v.Cluster.GetBucket() {
		return fmt.Errorf("the cluster was created for the bucket %s, not %s; give every agent the same --bucket", v.Cluster.GetBucket(), url)
	}
	marker, err := tiering.ReadMarker(ctx, c.cfg.Bucket)
	if err == nil && marker == "" {
		err = tiering.WriteMarker(ctx, c.cfg.Bucket, v.Cluster.GetId())
	}
	if err != nil {
		return fmt.Errorf("mark the bucket as the cluster's: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	return c.meta.MarkCluster(ctx)
}

// checkUnique refuses to start beside a running agent with the same name, or with a copy of this disk.
func (c *Core) checkUnique(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for id, other := range c.meta.View().Agents {
		if other.GetAddress() == c.cfg.Address || id != c.disk.ID() && other.GetName() != c.cfg.Name {
			continue
		}
		if c.client.Call(ctx, other, peer.Ping, &peerpb.Empty{}, &peerpb.Pong{}) != nil {
			continue
		}
		if id == c.disk.ID() {
			return fmt.Errorf("agent %s at %s runs on a copy of this data folder; give this agent an empty one", other.GetName(), other.GetAddress())
		}
		return fmt.Errorf("the agent at %s is already named %s; give this one another --name", other.GetAddress(), other.GetName())
	}
	return nil
}
