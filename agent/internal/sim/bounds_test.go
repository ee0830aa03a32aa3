package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/agent/internal/core"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// Such a copy may take half of the budget, and producers would then be pushed back for good.
func TestFailedRepairLeavesNoCopyBehind(t *testing.T) {
	simulate(t, layout{agents: 4, partitions: 1, flushInterval: never}, func(c *cluster) {
		owner, lane := c.ownerOf(0), c.laneOf(0)
		c.producer(0).write(3)
		follower := c.others(owner)[slices.IndexFunc(c.others(owner), func(m *machine) bool { return c.holds(m, 0) })]
		// Without etcd, the others can't take the lane over while its owner is cut off.
		heals := []func(){c.afflict(etcdDown, c.others(owner)...), c.part([]*machine{owner}, []*machine{follower})}
		c.net.Break(owner.name, follower.name)
		copying := func(m *machine, s step) bool { return m == owner && s == afterNewFile }
		if !c.ambush(copying, func(*machine) { heals = append(heals, c.isolate(owner)) })(patience) {
			c.t.Fatal("no repair began")
		}
		c.await("the repair to fail", func() error { return unless(c.logged(owner, "can't replace the journal"), "it goes on") })
		for _, heal := range heals[1:] {
			heal()
		}
		time.Sleep(3 * time.Second)
		heals[0]()
		c.awaitWhole()
		c.await("the copy to go", func() error {
			id := c.laneOf(0).GetJournal().GetId()
			named := fmt.Sprintf("lane%s-%d-%d-", lane.GetId(), id.GetEpoch(), id.GetSequence())
			stray := slices.DeleteFunc(owner.journalFiles(lane.GetId()), func(name string) bool { return strings.HasPrefix(name, named) })
			return unless(len(stray) == 0, "%s has %v beside %s", owner, stray, named)
		})
	})
}

// holds reports whether an agent is a member of a partition's journal.
func (c *cluster) holds(m *machine, partition int32) bool {
	for _, member := range c.laneOf(partition).GetJournal().GetMembers() {
		if member.GetName() == m.name {
			return true
		}
	}
	return false
}

func TestHandoffsDoNotFillAnIdleJournal(t *testing.T) {
	simulate(t, layout{replicas: 1, agents: 2, partitions: 100, budget: 64 << 10}, func(c *cluster) {
		restless := c.all()[1]
		for range 20 {
			c.must(c.stop(restless))
			c.start(restless)
			c.awaitWhole()
			time.Sleep(3 * time.Second) // until it has its share again
		}
		for p := range int32(c.partitions) {
			c.producer(p).write(1)
		}
	})
}

func TestHungDiskIsReportedAndGetsNoMoreWork(t *testing.T) {
	simulate(t, layout{partitions: 1}, func(c *cluster) {
		clients := c.startLoad(300 * time.Millisecond)
		_, hung, _ := c.trio()
		hung.drive().Stall(true)
		defer hung.drive().Stall(false)
		time.Sleep(30 * time.Second)
		journal := c.laneOf(0).GetJournal().GetId()
		for range 30 {
			if problems := fmt.Sprint(c.status().GetProblems()); !strings.Contains(problems, "agent "+hung.name+" has a disk problem") {
				c.t.Fatalf("the problems are %s", problems)
			}
			time.Sleep(time.Second)
		}
		if now := c.laneOf(0).GetJournal().GetId(); now.Compare(journal) != 0 {
			c.t.Errorf("the journal is still being copied: from %v to %v", journal, now)
		}
		clients.awaitProgress()
		hung.drive().Stall(false)
		c.awaitWhole()
		clients.finish()
	})
}

func TestFlushDuringACleanStopWaitsForTheBucket(t *testing.T) {
	simulate(t, layout{replicas: 1, flushInterval: never}, func(c *cluster) {
		only, p := c.ownerOf(0), c.producer(0)
		agent := only.core()
		p.write(3)
		heal := c.afflict(bucketRefuses, only)
		// The stop waits for this write, and the flush comes meanwhile.
		only.drive().SetLatency(500 * time.Millisecond)
		p.prepare(1)
		c.tasks.Go(func() { _ = p.send(c.life, only) })
		time.Sleep(time.Microsecond)
		stopped := make(chan error, 1)
		go func() { stopped <- c.stop(only) }()
		time.Sleep(time.Microsecond)

		ctx, cancel := context.WithTimeout(c.life, 3*time.Second)
		defer cancel()
		if _, err := agent.Flush(ctx, &siltv1.FlushRequest{}); err == nil {
			c.t.Errorf("the flush is said to be done, and the bucket ends at %d", c.topic().Flushed(0))
		}
		heal()
		c.must(<-stopped)
		c.start(only)
		c.awaitWhole()
	})
}

func TestStopSaysWhenAnotherLaneNeedsTheDisk(t *testing.T) {
	simulate(t, layout{flushInterval: never}, func(c *cluster) {
		c.producer(0).write(3)
		owner := c.ownerOf(0)
		others := c.others(owner)
		c.kill(owner, others[0])
		if err := c.stop(others[1]); !errors.Is(err, core.ErrKeepData) {
			c.t.Errorf("an agent with copies of a dead agent's journal stopped with %v", err)
		}
		for _, m := range c.all() {
			c.start(m)
		}
		c.awaitWhole()
	})
}

func TestAFailedDiskIsNotLoggedOverAndOver(t *testing.T) {
	simulate(t, layout{flushInterval: 300 * time.Millisecond}, func(c *cluster) {
		clients, failing := c.startLoad(100*time.Millisecond), c.all()[0]
		c.failNextSync(failing)
		time.Sleep(10 * time.Second)
		c.mu.Lock()
		warnings := strings.Count(c.log.String(), "can't tidy")
		c.mu.Unlock()
		if warnings != 1 {
			c.t.Errorf("the warning came %d times", warnings)
		}
		c.restart(failing)
		c.awaitWhole()
		clients.finish()
	})
}
