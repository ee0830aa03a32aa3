// Package metadata is all that Silt keeps in etcd: the cluster, its agents, lanes and topics, where
// the bucket holds each partition, groups, queues, tokens, garbage and the audit log.
//
// This package is Silt's own machinery, and is not covered by the compatibility promise.
package metadata

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/metadata/kv"
)

const (
	callTimeout = 2 * time.Second
	listTimeout = 20 * time.Second
	retryDelay  = 100 * time.Millisecond
	// A watch can go silent, so the view is compared with etcd this often,
	checkInterval = 2 * time.Second
	// listed again when the watch is this late,
	watchPatience = 250 * time.Millisecond
	// and listed again this often in any case.
	relistInterval = time.Minute
	// History is kept for between one and two of these.
	compactInterval = 5 * time.Second
)

// ErrRolledBack means that etcd no longer holds what it held: it was emptied, swapped or restored
// from a backup. Going on would reuse offsets.
var ErrRolledBack = errors.New("etcd has gone back in time")

// Options configure a Store.
type Options struct {
	// Prefix starts every key.
	Prefix string
	// Compact makes the store drop etcd's old history.
	Compact bool
	Logger  *slog.Logger
}

// Store reads and changes one cluster's metadata.
type Store struct {
	kv   kv.Store
	opts Options

	view atomic.Pointer[View]
	// head is the highest revision at which the head key was seen to change.
	head atomic.Int64
	// revision is the highest revision seen of any key.
	revision atomic.Int64

	relist, check await.Bell
	life          context.Context
	end           context.CancelCauseFunc
	wg            sync.WaitGroup
}

// Open reads the metadata and keeps following it.
func Open(ctx context.Context, store kv.Store, opts Options) (*Store, error) {
	s := &Store{kv: store, opts: opts, relist: await.NewBell(), check: await.NewBell()}
	s.life, s.end = context.WithCancelCause(context.Background())
	s.view.Store(emptyView())
	if err := s.list(ctx); err != nil {
		s.end(err)
		return nil, err
	}
	s.wg.Go(s.follow)
	s.wg.Go(s.checkOnTimer)
	if opts.Compact {
		s.wg.Go(s.compactOnTimer)
	}
	return s, nil
}

// Close stops following. It leaves the kv.Store open.
func (s *Store) Close() {
	s.end(nil)
	s.wg.Wait()
}

// Life ends when the store is closed, or when the metadata can no longer be trusted; its cause says which.
func (s *Store) Life() context.Context { return s.life }

// View returns the newest view at once. It may be behind etcd.
func (s *Store) View() *View { return s.view.Load() }

// Nudge has the view compared with etcd soon.
func (s *Store) Nudge() { s.check.Ring() }

// Require fails the store if etcd is older than a View.Head that was seen before.
func (s *Store) Require(head int64) error {
	return s.observeHead(s.View().Head, head)
}

// Sync returns a view that holds every transaction that ended before the call.
func (s *Store) Sync(ctx context.Context) (*View, error) {
	if err := context.Cause(s.life); err != nil {
		return nil, err
	}
	floor := s.head.Load()
	head, err := s.get(ctx, headKey)
	if err != nil {
		return nil, err
	}
	if err := s.observeHead(head.Revision, floor); err != nil {
		return nil, err
	}
	return s.awaitHead(ctx, head.Revision)
}

// observeHead takes the result of a read that began when floor had already been seen.
func (s *Store) observeHead(head, floor int64) error {
	if head < floor {
		return s.wentBack(head, floor)
	}
	raise(&s.head, head)
	return nil
}

func (s *Store) wentBack(revision, seen int64) error {
	return s.fail(fmt.Errorf("%w: its newest change is at revision %d, but this agent has seen revision %d; "+
		"point --etcd at the cluster's current etcd", ErrRolledBack, revision, seen))
}

func (s *Store) fail(err error) error {
	s.end(err)
	return err
}

func (s *Store) awaitHead(ctx context.Context, head int64) (*View, error) {
	if v := s.View(); v.Head >= head {
		return v, nil
	}
	late := time.AfterFunc(watchPatience, s.relist.Ring)
	defer late.Stop()
	for {
		v := s.View()
		if v.Head >= head {
			return v, nil
		}
		select {
		case <-v.Replaced():
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for etcd's revision %d: %w", head, context.Cause(ctx))
		case <-s.life.Done():
			return nil, context.Cause(s.life)
		}
	}
}

func (s *Store) get(ctx context.Context, key string) (kv.Pair, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return s.kv.Get(ctx, s.opts.Prefix+key)
}

// scan lists a prefix, with the cluster's prefix taken off the keys.
func (s *Store) scan(ctx context.Context, prefix string) ([]kv.Pair, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	floor := s.revision.Load()
	pairs, revision, err := s.kv.List(ctx, s.opts.Prefix+prefix)
	if err == nil && revision < floor { // the head doesn't show it if only cursors were lost
		return nil, 0, s.wentBack(revision, floor)
	}
	for i := range pairs {
		pairs[i].Key = strings.TrimPrefix(pairs[i].Key, s.opts.Prefix)
	}
	raise(&s.revision, revision)
	return pairs, revision, err
}

func raise(mark *atomic.Int64, to int64) {
	for {
		if at := mark.Load(); at >= to || mark.CompareAndSwap(at, to) {
			return
		}
	}
}
