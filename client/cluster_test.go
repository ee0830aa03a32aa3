package client_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silt/silt/agent"
	"github.com/silt/silt/client"
	"github.com/silt/silt/metadata/kv/embedded"
)

func TestRollingRestartOfRealAgents(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ok := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	etcd, err := embedded.Start(ctx, filepath.Join(dir, "etcd"), true)
	ok(err)
	defer func() { ok(etcd.Close()) }()

	var agents [3]*agent.Agent
	defer func() {
		stopping, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		var stops errgroup.Group
		for _, a := range agents {
			if a != nil {
				stops.Go(func() error { return a.Stop(stopping) })
			}
		}
		ok(stops.Wait())
	}()
	// Each start takes a new port, so the client outlives every address that it was given.
	start := func(i int) {
		name := fmt.Sprint("agent-", i)
		agents[i], err = agent.Start(ctx, agent.Config{
			DataDir: filepath.Join(dir, name), Listen: "127.0.0.1:0", Name: name,
			Etcd: []string{etcd.URL()}, Bucket: filepath.Join(dir, "bucket"), Logger: quiet,
		})
		ok(err)
	}
	var servers []string
	for i := range agents {
		start(i)
		servers = append(servers, agents[i].Addr())
	}
	for _, a := range agents {
		ok(a.WaitReady(ctx))
	}
	c, err := client.Dial(ctx, strings.Join(servers, ","))
	ok(err)
	defer func() { _ = c.Close() }()
	const partitions, keys = 6, 30
	_, err = c.CreateTopic(ctx, "t", client.TopicSettings{Partitions: partitions})
	ok(err)

	// Each round writes its number under every key, and the last writes "end".
	var restarted atomic.Bool
	rounds := make(chan int)
	work, workCtx := errgroup.WithContext(ctx)
	work.Go(func() error {
		defer close(rounds)
		for round, last := 0, false; !last; round++ {
			value := fmt.Append(nil, round)
			if last = restarted.Load(); last {
				value = []byte("end")
			}
			var records []client.Record
			for key := range keys {
				records = append(records, client.Record{Key: fmt.Append(nil, key), Value: value})
			}
			if _, err := c.Append(workCtx, "t", records...); err != nil {
				return err
			}
			select {
			case rounds <- round:
			default:
			}
		}
		return nil
	})
	seen, ended := map[string]int{}, 0
	work.Go(func() error {
		return c.Consume(workCtx, "t", "g", func(_ context.Context, records []client.Record) error {
			for _, r := range records {
				if string(r.Value) == "end" {
					ended++
				} else if want := fmt.Sprint(seen[string(r.Key)]); string(r.Value) != want {
					return fmt.Errorf("key %s: got %s, want %s", r.Key, r.Value, want)
				}
				seen[string(r.Key)]++
			}
			if ended == keys {
				return client.StopAfter(len(records))
			}
			return nil
		})
	})
	for i, old := range agents {
		<-rounds
		agents[i] = nil
		ok(old.Stop(ctx))
		start(i)
		ok(agents[i].WaitReady(ctx))
	}
	restarted.Store(true)
	ok(work.Wait())
	for key, n := range seen {
		if n != seen["0"] {
			t.Errorf("key %s has %d records, and key 0 has %d", key, n, seen["0"])
		}
	}
	ok(c.Consume(ctx, "t", "g", func(context.Context, []client.Record) error {
		return errors.New("committed records came again")
	}, client.UntilEnd()))
}
