package metadata

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/metadata/kv"
)

func TestASilentWatchIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.check(w.s.CommitPack(w.ctx, lane1, pack(1, w.topic, 0, 5)))
		w.link.deaf.Store(true)
		w.ok(w.other.Claim(w.ctx, lane1, agentB))
		w.check(w.other.DeleteTopic(w.ctx, w.topic))
		id := w.create("orders", 1)
		w.check(w.etcd.Compact(w.ctx, w.other.View().Revision))
		synctest.Wait()
		w.equal(w.s.View().TopicNamed("orders").GetId(), w.topic)

		time.Sleep(checkInterval + 2*watchPatience)
		v := w.s.View()
		w.equal([]any{v.Lanes["1"].GetEpoch(), len(v.Topics), v.TopicNamed("orders").GetId(), v.Topics[id].Flushed(0)}, []any{2, 1, id, 0})
	})
}

// overtake returns a backup after some unrelated changes.
func (w *world) overtake(backup kv.Snapshot) kv.Snapshot {
	restored := kv.NewMemory()
	restored.Restore(backup)
	for range 10 {
		w.ok(restored.Txn(w.ctx, nil, []kv.Op{{Key: testPrefix + headKey}}))
	}
	return restored.Snapshot()
}

func TestAWatchThatOutlivesARestoreIsFoundOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		backup := w.etcd.Snapshot()
		w.check(w.s.CommitPack(w.ctx, lane1, pack(1, w.topic, 0, 5)))
		w.link.resuming.Store(true)
		w.etcd.Restore(w.overtake(backup))
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		w.is(w.s.CommitPack(ctx, lane1, pack(2, w.topic, 5, 5)), ErrRolledBack)
	})
}

func TestAnEtcdThatWentBackStopsTheStore(t *testing.T) {
	for name, c := range map[string]struct {
		since func(*world)
		// overtaken has others take the restored etcd past the revision that the store has seen.
		overtaken bool
	}{
		"a pack is gone":             {since: func(w *world) { w.check(changes["CommitPack"].do(w)) }},
		"a topic is gone":            {since: func(w *world) { w.check(changes["CreateTopic"].do(w)) }},
		"a cursor is gone":           {since: func(w *world) { w.check(changes["Commit"].do(w)) }},
		"a pack is overtaken":        {func(w *world) { w.check(changes["CommitPack"].do(w)) }, true},
		"a claim is overtaken":       {func(w *world) { w.check(changes["Claim"].do(w)) }, true},
		"a journal is overtaken":     {func(w *world) { w.check(changes["SwitchJournal"].do(w)) }, true},
		"a handoff is overtaken":     {func(w *world) { w.check(changes["Move"].do(w)) }, true},
		"more partitions, overtaken": {func(w *world) { w.check(changes["EditTopic"].do(w)) }, true},
	} {
		inBubble(t, name, func(t *testing.T) {
			w := newWorld(t)
			backup := w.etcd.Snapshot()
			c.since(w)
			if c.overtaken {
				backup = w.overtake(backup)
			}
			w.etcd.Restore(backup)
			time.Sleep(checkInterval + time.Second)
			w.is(context.Cause(w.s.Life()), ErrRolledBack)

			landed := w.link.landed.Load()
			for _, kind := range []string{"CloseLane", "DeleteTopic", "Commit"} {
				w.is(changes[kind].do(w), ErrRolledBack)
			}
			w.equal(w.link.landed.Load(), landed)
		})
	}
}

func TestADiskThatHasSeenMoreRefusesAnOldEtcd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.check(w.s.Require(w.s.View().Head))
		w.is(w.s.Require(w.s.View().Head+1), ErrRolledBack)
	})
}

func TestAnUnreadableValueStopsTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.ok(w.etcd.Txn(w.ctx, nil, []kv.Op{{Key: testPrefix + lanesPrefix + "1", Value: []byte("garbage!")}}))
		<-w.s.Life().Done()
		_, reopening := Open(w.ctx, w.etcd, Options{Prefix: testPrefix})
		for _, err := range []error{context.Cause(w.s.Life()), reopening} {
			if err == nil || !strings.Contains(err.Error(), "map/lanes/1") {
				t.Errorf("got %v, want an error that names the key", err)
			}
		}
	})
}

func TestHistoryIsCompactedOnlyWhenAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		replay := func() error {
			time.Sleep(3 * compactInterval)
			ctx, cancel := context.WithTimeout(w.ctx, time.Second)
			defer cancel()
			return w.etcd.Watch(ctx, testPrefix, 1, func([]kv.Event) {})
		}
		w.is(replay(), context.DeadlineExceeded)
		s, err := Open(w.ctx, w.etcd, Options{Prefix: testPrefix, Compact: true, Logger: slog.New(slog.DiscardHandler)})
		w.check(err)
		defer s.Close()
		w.is(replay(), kv.ErrCompacted)
	})
}
