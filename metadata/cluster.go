package metadata

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata/kv"
)

const (
	leaseTTL      = 5 * time.Second
	renewInterval = time.Second
)

// CreateCluster stores a cluster unless etcd has one, and returns the one that it has.
func (s *Store) CreateCluster(ctx context.Context, cluster *storedpb.Cluster) (*storedpb.Cluster, error) {
	v, err := s.update(ctx, func(v *View, t *txn) error {
		if v.Cluster == nil {
			t.unchanged(v, clusterKey)
			t.put(clusterKey, cluster)
			return s.refuseDuringRestore(ctx, t)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return v.Cluster, nil
}

// MarkCluster records that the bucket holds the cluster's marker.
func (s *Store) MarkCluster(ctx context.Context) error {
	_, err := s.update(ctx, func(v *View, t *txn) error {
		if !v.Cluster.GetMarked() {
			cluster := proto.CloneOf(v.Cluster)
			cluster.Marked = true
			t.unchanged(v, clusterKey)
			t.put(clusterKey, cluster)
		}
		return nil
	})
	return err
}

// Registration keeps an agent listed for as long as it can reach etcd.
type Registration struct {
	store *Store
	agent *storedpb.Agent
	lease kv.Lease
	stop  context.CancelFunc
	done  chan struct{}
}

// Register lists an agent, and lists it again whenever its lease has ended.
func (s *Store) Register(ctx context.Context, agent *storedpb.Agent) (*Registration, error) {
	r := &Registration{store: s, agent: agent, done: make(chan struct{})}
	if err := r.register(ctx); err != nil {
		return nil, err
	}
	life, stop := context.WithCancel(s.life)
	r.stop = stop
	go r.keep(life)
	return r, nil
}

// Close stops renewing, and unlists the agent if ctx allows.
func (r *Registration) Close(ctx context.Context) {
	r.stop()
	<-r.done
	ctx, cancel := context.WithTimeout(ctx, callTimeout/2)
	defer cancel()
	if ctx.Err() == nil {
		_ = r.store.kv.Revoke(ctx, r.lease) // otherwise it expires
	}
}

func (r *Registration) register(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, leaseTTL)
	defer cancel()
	lease, err := r.store.kv.Grant(ctx, leaseTTL)
	if err != nil {
		return err
	}
	r.lease = lease
	key := agentsPrefix + r.agent.GetDiskId()
	_, err = r.store.update(ctx, func(v *View, t *txn) error {
		// The view may not show a lease's end yet, so the put is made in any case; repeating it is harmless.
		t.put(key, r.agent)
		t.ops[0].Lease = lease
		return nil
	})
	return err
}

func (r *Registration) keep(ctx context.Context) {
	defer close(r.done)
	logger, failing := r.store.opts.Logger, false
	for await.Sleep(ctx, renewInterval) == nil {
		err := r.renew(ctx)
		switch {
		case err != nil && !failing && ctx.Err() == nil:
			logger.Warn("etcd doesn't answer; writes go on, but flushes, failovers and cursor commits wait", "error", err)
		case err == nil && failing:
			logger.Info("etcd answers again")
		}
		failing = err != nil
	}
}

func (r *Registration) renew(ctx context.Context) error {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := r.store.kv.Renew(call, r.lease)
	listed := proto.Equal(r.store.View().Agents[r.agent.GetDiskId()], r.agent)
	if errors.Is(err, kv.ErrLeaseEnded) || err == nil && !listed {
		return r.register(ctx)
	}
	return err
}
