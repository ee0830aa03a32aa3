//go:build integration

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/silt/silt/bench/internal/drive"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
)

const (
	topic      = "quakes"
	partitions = 6
)

func startWithTopic(t *testing.T, flags ...string) *rig.Cluster {
	t.Helper()
	c := startCluster(t, flags...)
	run(t, c.Agents[0], "topic", "create", topic, "--partitions", strconv.Itoa(partitions))
	must(t, c.AwaitBalanced(t.Context(), partitions))
	return c
}

// filled is a cluster that holds the events, and a group "old" that has read some of them.
type filled struct {
	*rig.Cluster
	lines     []string
	records   []string
	oldOutput string
}

// fill never flushes by the clock, so what reaches the bucket does so by what the test does.
func fill(t *testing.T) filled {
	t.Helper()
	f := filled{Cluster: startWithTopic(t, "--flush-interval", "1h")}
	var path string
	path, f.lines = eventsFile(t)
	run(t, f.Agents[0], "produce", topic, path, "--key-field", keyField)
	f.records = parseStored(t, run(t, f.Agents[0], "read", topic, "--json"))
	some := len(f.lines) * 2 / 5
	f.oldOutput = run(t, f.Agents[1], "consume", topic, "--group", "old", "--json", "-n", strconv.Itoa(some))
	if got := len(splitLines(f.oldOutput)); got != some {
		t.Fatalf("consume -n %d printed %d records", some, got)
	}
	return f
}

func (f filled) requireAllServed(t *testing.T) {
	t.Helper()
	for _, a := range f.Agents {
		requireSameByKey(t, splitLines(run(t, a, "read", topic)), f.lines)
	}
	requireSameStored(t, "a new group", parseStored(t, run(t, f.Agents[2], "consume", topic, "--group", "new", "--json")), f.records)
	rest := run(t, f.Agents[0], "consume", topic, "--group", "old", "--json")
	requireSameStored(t, "the old group, in its two runs,", parseStored(t, f.oldOutput+rest), f.records)
}

func TestEventsComeOutOfEveryAgentAndOfBlankOnesAfterACleanStop(t *testing.T) {
	f := fill(t)
	for _, a := range f.Agents[1:] {
		requireSameByKey(t, splitLines(run(t, a, "read", topic)), f.lines)
	}
	must(t, f.ReplaceAll(t.Context()))
	f.requireAllServed(t)
}

func TestBlankAgentsWaitForLostDisksUntilTheyAreAbandoned(t *testing.T) {
	ctx, f := t.Context(), fill(t)
	run(t, f.Agents[0], "cluster", "flush")
	before, err := f.Status(ctx)
	must(t, err)
	f.KillAll()
	for _, a := range f.Agents {
		must(t, errors.Join(a.Wipe(), os.Remove(a.LogPath()), a.Start()))
	}

	requireWaiting := func() {
		t.Helper()
		must(t, meter.Await(ctx, rig.Patience, "the lost disks to be named", func(ctx context.Context) error {
			out, _ := try(ctx, f.Agents[0], nil, "cluster", "status")
			var logs []byte
			for _, a := range f.Agents {
				text, _ := os.ReadFile(a.LogPath())
				logs = append(logs, text...)
			}
			for _, lost := range before.GetAgents() {
				if out.status != 4 || !strings.Contains(out.stdout+out.stderr, lost.GetDiskId()) {
					return fmt.Errorf("want status 4 and disk %s, got %+v", lost.GetDiskId(), out)
				}
				if !strings.Contains(string(logs), lost.GetDiskId()) {
					return fmt.Errorf("no log names disk %s", lost.GetDiskId())
				}
			}
			described := describe(ctx, f.Agents[0])
			if len(described) != partitions {
				return fmt.Errorf("%d partitions are described", len(described))
			}
			for _, p := range described {
				if p.End != nil {
					return fmt.Errorf("partition %d claims to end at %d", p.Partition, *p.End)
				}
			}
			return nil
		}))
	}
	requireWaiting()
	if out, _ := try(ctx, f.Agents[1], nil, "cluster", "abandon"); !strings.Contains(out.stdout+out.stderr, topic) {
		t.Fatalf("the report doesn't name the topic at risk: %+v", out)
	}
	requireWaiting()

	run(t, f.Agents[1], "cluster", "abandon", "--allow-loss")
	must(t, f.AwaitHealthy(ctx))
	f.requireAllServed(t)
}

type partitionStatus struct {
	Partition int
	End       *int64
	Owner     string
}

// describe returns nothing while the agent can't answer.
func describe(ctx context.Context, via *rig.Agent) []partitionStatus {
	var status struct{ Partitions []partitionStatus }
	out, _ := try(ctx, via, nil, "topic", "describe", topic, "--json")
	_ = json.Unmarshal([]byte(out.stdout), &status)
	return status.Partitions
}

// awaitGrowth waits until the topic holds more records than it did, and returns how many.
func awaitGrowth(ctx context.Context, via *rig.Agent, past int64) (total int64, err error) {
	err = meter.Await(ctx, rig.Patience, "the topic to grow", func(ctx context.Context) error {
		total = 0
		for _, p := range describe(ctx, via) {
			if p.End != nil {
				total += *p.End
			}
		}
		if total <= past {
			return fmt.Errorf("it has %d records", total)
		}
		return nil
	})
	return total, err
}

func TestKillingAllAgentsUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	c := startWithTopic(t, "--flush-interval", "700ms")
	group, ctx := errgroup.WithContext(t.Context())
	feeding, stop := context.WithTimeout(ctx, rig.Patience)
	defer stop()
	input, feed, err := os.Pipe()
	must(t, err)

	var lines []string
	group.Go(func() error {
		rng := rand.New(rand.NewPCG(2, 0))
		for i := range meter.Pace(feeding, 5000) {
			lines = append(lines, event(rng, int(i)))
			if _, err := io.WriteString(feed, lines[i]+"\n"); err != nil {
				break // The producer says why.
			}
		}
		return feed.Close()
	})
	group.Go(func() error {
		// It never sends an acknowledged record again, so one that is lost stays lost.
		_, err := try(ctx, c.Agents[0], input, "produce", topic, "--format", "jsonl", "--key-field", keyField)
		return errors.Join(err, input.Close())
	})
	group.Go(func() (err error) {
		defer stop()
		var total int64
		for kills := 0; ; kills++ {
			if total, err = awaitGrowth(ctx, c.Agents[1], total+5000); err != nil || kills == 2 {
				return err
			}
			c.KillAll()
			if err := c.StartAll(ctx); err != nil {
				return err
			}
		}
	})
	must(t, group.Wait())
	requireSameByKey(t, splitLines(run(t, c.Agents[2], "read", topic)), lines)
}

func TestWritesToOtherOwnersGoOnWhileOneAgentIsStopped(t *testing.T) {
	c, keys := startWithTopic(t), drive.KeyForEach(partitions)
	stopped, via := c.Agents[0], c.Agents[1]
	owners := describe(t.Context(), via)
	stopped.Freeze()
	want := map[int]string{}
	for _, p := range owners {
		if p.Owner != stopped.Name {
			want[p.Partition] = fmt.Sprintf("for partition %d\n", p.Partition)
			_, err := try(t.Context(), via, strings.NewReader(want[p.Partition]), "produce", topic, "--key", string(keys[p.Partition]))
			must(t, err)
		}
	}
	if len(want) == 0 {
		t.Fatalf("no other agent owns a partition: %+v", owners)
	}
	for partition, line := range want {
		if got := run(t, via, "read", topic, "--partition", strconv.Itoa(partition)); got != line {
			t.Errorf("partition %d holds %q, want %q", partition, got, line)
		}
	}
}
