//go:build integration

package kv_test

import (
	"context"
	"strings"
	"syscall"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/silt/silt/internal/servers"
	"github.com/silt/silt/metadata/kv"
)

func startEtcd(t *testing.T, args ...string) *servers.Etcd {
	t.Helper()
	etcd, err := servers.StartEtcd(t.Context(), t.TempDir(), args...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { etcd.Kill() })
	return etcd
}

func TestProcess(t *testing.T) {
	t.Parallel()
	runContract(t, dial(t, startEtcd(t).URL))
}

func TestClientAndWatchOutliveARestart(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t)
	c := newClient(t, dial(t, etcd.URL))
	revision := c.write(put("a", "1"))
	w := c.watch("", 0)
	<-w.events
	c.must(etcd.Restart(c.ctx))
	c.equal(c.get("a").Revision, revision)
	c.write(put("a", "2"))
	c.equal(<-w.events, []kv.Event{wasPut("a", "2", revision+1)})
}

func TestNoSpaceLastsUntilTheAlarmIsCleared(t *testing.T) {
	t.Parallel()
	etcd := startEtcd(t, "--quota-backend-bytes", "2097152", "--backend-batch-limit", "1")
	c := newClient(t, dial(t, etcd.URL))
	var err error
	for i := 0; i < 100 && err == nil; i++ {
		_, _, err = c.Txn(c.ctx, nil, []kv.Op{put("a", strings.Repeat("v", 100_000))})
	}
	c.is(err, kv.ErrNoSpace)
	c.refused(kv.ErrNoSpace, nil, put("b", ""))
	_, err = c.Grant(c.ctx, time.Minute)
	c.is(err, kv.ErrNoSpace)
	_, revision, err := c.List(c.ctx, "")
	c.must(err)

	operator, err := clientv3.NewFromURL(etcd.URL)
	c.must(err)
	defer func() { _ = operator.Close() }()
	_, err = operator.Compact(c.ctx, revision, clientv3.WithCompactPhysical())
	c.must(err)
	_, err = operator.Defragment(c.ctx, etcd.URL)
	c.must(err)
	_, err = operator.AlarmDisarm(c.ctx, &clientv3.AlarmMember{})
	c.must(err)
	c.write(put("b", ""))
}

// Two separate servers stand for two members, so that a value shows which one answered.
func TestClientLeavesAFrozenEndpoint(t *testing.T) {
	t.Parallel()
	frozen, sound := startEtcd(t), startEtcd(t)
	newClient(t, dial(t, frozen.URL)).write(put("who", "frozen"))
	newClient(t, dial(t, sound.URL)).write(put("who", "sound"))
	c := newClient(t, dial(t, frozen.URL, sound.URL))
	for seen := map[string]bool{}; len(seen) < 2; {
		seen[string(c.get("who").Value)] = true
	}
	frozen.Signal(syscall.SIGSTOP)
	for inARow := 0; inARow < 20; {
		c.must(c.ctx.Err())
		ctx, cancel := context.WithTimeout(c.ctx, 500*time.Millisecond)
		if pair, err := c.Get(ctx, "who"); err == nil && string(pair.Value) == "sound" {
			inARow++
		} else {
			inARow = 0
		}
		cancel()
	}
}
