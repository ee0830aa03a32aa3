package metadata

import (
	"context"
	"fmt"
	"strings"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/metadata/kv"
)

// follow is the only writer of the view, once Open has returned.
func (s *Store) follow() {
	for s.life.Err() == nil {
		s.watch()
		for s.life.Err() == nil {
			err := s.list(s.life)
			if err == nil {
				break
			}
			s.opts.Logger.Debug("can't list the metadata", "error", err)
			_ = await.Sleep(s.life, retryDelay)
		}
	}
}

// watch applies changes until the watch fails or a new listing is due.
func (s *Store) watch() {
	ctx, cancel := context.WithCancel(s.life)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer cancel()
		err := s.kv.Watch(ctx, s.opts.Prefix+mapPrefix, s.View().Revision, func(events []kv.Event) {
			if len(events) == 0 {
				return
			}
			for i := range events {
				events[i].Key = strings.TrimPrefix(events[i].Key, s.opts.Prefix)
			}
			_ = s.install(s.View(), events, events[len(events)-1].Revision) // an error ends s.life
		})
		s.opts.Logger.Debug("the etcd watch ended", "error", err)
		_ = await.Sleep(ctx, retryDelay)
	}()
	_ = await.Wake(ctx, s.relist, relistInterval)
	cancel()
	<-done
}

func (s *Store) list(ctx context.Context) error {
	floor := s.head.Load()
	pairs, revision, err := s.scan(ctx, mapPrefix)
	if err != nil {
		return err
	}
	var head int64
	events := make([]kv.Event, len(pairs))
	for i, pair := range pairs {
		events[i].Pair = pair
		if pair.Key == headKey {
			head = pair.Revision
		}
	}
	if err := s.observeHead(head, floor); err != nil {
		return err
	}
	return s.install(emptyView(), events, revision)
}

// install publishes base with the events applied. Metadata that can't be read, or that went
// back, fails the store: a view that left it out would give wrong offsets.
func (s *Store) install(base *View, events []kv.Event, revision int64) error {
	if err := context.Cause(s.life); err != nil {
		return err
	}
	old := s.View()
	next, err := base.apply(events, revision)
	if err == nil {
		err = checkSuccessor(old, next, base != old)
	}
	if err != nil {
		return s.fail(err)
	}
	raise(&s.head, next.Head)
	raise(&s.revision, revision)
	s.view.Store(next)
	close(old.replaced)
	return nil
}

// checkSuccessor catches an older etcd whose revision has caught up.
func checkSuccessor(old, next *View, listed bool) error {
	if id := old.Cluster.GetId(); id != "" && next.Cluster.GetId() != id {
		return fmt.Errorf("%w: it held cluster %s, and now holds %q", ErrRolledBack, id, next.Cluster.GetId())
	}
	if next.Keeper.GetEpoch() < old.Keeper.GetEpoch() || next.Keeper.GetSequence() < old.Keeper.GetSequence() {
		return fmt.Errorf("%w: it knows of fewer snapshots than before", ErrRolledBack)
	}
	for id, lane := range old.Lanes {
		now := next.Lanes[id]
		if now.GetEpoch() < lane.GetEpoch() || now.GetCheckpoint().GetName() < lane.GetCheckpoint().GetName() ||
			now.GetEpoch() == lane.GetEpoch() && now.GetJournal().GetId().Compare(lane.GetJournal().GetId()) < 0 {
			return fmt.Errorf("%w: it has an older record of lane %s than before", ErrRolledBack, id)
		}
	}
	for id, topic := range old.Topics {
		if now := next.Topics[id]; now != nil && now != topic {
			if p, found := topic.wentBack(now); found {
				return fmt.Errorf("%w: it has an older record of partition %d of topic %q than before", ErrRolledBack, p, topic.GetName())
			}
		}
	}
	if !listed { // a watch yields only newer keys
		return nil
	}
	for id, topic := range old.Topics {
		if now := next.Topics[id]; now != nil && older(now.GetEpochs(), topic.GetEpochs()) {
			return fmt.Errorf("%w: it has an older record of topic %q than before", ErrRolledBack, topic.GetName())
		}
	}
	return nil
}

// older reports whether a topic has lost partitions, or handoffs of them.
func older(epochs, before []int32) bool {
	for p, epoch := range before {
		if p >= len(epochs) || epochs[p] < epoch {
			return true
		}
	}
	return false
}

func (s *Store) checkOnTimer() {
	for await.Wake(s.life, s.check, checkInterval) == nil {
		if _, err := s.Sync(s.life); err != nil {
			s.opts.Logger.Debug("can't compare the view with etcd", "error", err)
		}
		_ = await.Sleep(s.life, retryDelay/5) // bounds the cost of nudges
	}
}

func (s *Store) compactOnTimer() {
	var compacted, due int64
	for await.Sleep(s.life, compactInterval) == nil {
		if due > compacted {
			ctx, cancel := context.WithTimeout(s.life, callTimeout)
			if err := s.kv.Compact(ctx, due); err == nil {
				compacted = due
			}
			cancel()
		}
		due = s.revision.Load()
	}
}
