package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/internal/apierr"
)

func (c *cluster) awaitFlushed() {
	c.t.Helper()
	for p, end := range c.ledger.ends() {
		c.await("the flush", func() error {
			flushed := c.topic().Flushed(int32(p))
			return unless(flushed >= end, "partition %d is flushed up to %d of %d", p, flushed, end)
		})
	}
}

func TestMinuteWithoutBucketOrEtcdStopsNoWriteOrTailRead(t *testing.T) {
	for _, outage := range []trouble{bucketDown, etcdDown} {
		t.Run(string(outage), func(t *testing.T) {
			simulate(t, layout{}, func(c *cluster) {
				clients := c.startLoad(300 * time.Millisecond)
				heal := c.afflict(outage, c.all()...)
				time.Sleep(time.Minute)
				heal()
				c.awaitFlushed()
				c.awaitWhole()
				time.Sleep(10 * time.Second) // longer than agents put up with an owner that has no lease
				if pause := clients.longestPause(); pause > time.Second {
					c.t.Errorf("clients had to wait for %s", pause)
				}
				clients.finish()
			})
		})
	}
}

func TestPushbackNamesTheBucketAndEndsByItself(t *testing.T) {
	const budget = 256 << 10
	simulate(t, layout{budget: budget}, func(c *cluster) {
		heal := c.afflict(bucketRefuses, c.all()...)
		owner, p := c.ownerOf(0), c.producer(0)
		var err error
		for sent := 0; err == nil && sent < budget; {
			p.prepare(1)
			sent += len(p.window[0].data)
			err = p.send(c.life, owner)
		}
		if apierr.CodeOf(err) != apierr.Backpressure || !strings.Contains(err.Error(), "--journal-budget") || !strings.Contains(err.Error(), "503 Slow Down") {
			c.t.Fatalf("the producer got %v; want pushback that names the budget and the bucket's error", err)
		}
		p.requireNoAck(10*time.Second, c.all()...)
		for _, m := range c.all() {
			if used := m.drive().Used(); used > budget {
				c.t.Errorf("%s uses %d bytes of a budget of %d", m, used, budget)
			}
		}
		for _, lane := range c.status().GetLanes() {
			if age := lane.GetUnflushedAge().AsDuration(); lane.GetId() == c.laneOf(0).GetId() && age < 10*time.Second {
				c.t.Errorf("the backlog's age is %s", age)
			}
		}
		heal()
		p.write(100)
		c.awaitFlushed()
		c.awaitWhole()
	})
}

func TestReplicasSpreadOverZones(t *testing.T) {
	simulate(t, layout{agents: 6, zones: 3}, func(c *cluster) {
		spread := func() error {
			for _, lane := range c.meta.View().Lanes {
				zones := map[string]bool{}
				for _, m := range lane.GetJournal().GetMembers() {
					zones[m.GetZone()] = true
				}
				if !lane.Closed() && len(zones) < 3 {
					return fmt.Errorf("lane %s is on %v", lane.GetId(), lane.GetJournal().GetMembers())
				}
			}
			return c.whole()
		}
		clients := c.startLoad(time.Second)
		c.await("a replica in each zone", spread)

		zone := slices.DeleteFunc(c.all(), func(m *machine) bool { return m.zone != "zone1" })
		c.wipe(zone...)
		clients.awaitProgress()
		time.Sleep(3 * time.Second) // until the journals are whole in the other two
		c.start(zone...)
		c.await("a replica in each zone again", spread)
		clients.finish()
	})
}

func TestNewAgentTakesItsShareAndThenNothingMoves(t *testing.T) {
	simulate(t, layout{partitions: 12}, func(c *cluster) {
		clients := c.startLoad(time.Second)
		added, began := c.add(), time.Now()
		c.await("its share", func() error {
			share := 0
			for p := range int32(c.partitions) {
				if c.ownerOf(p) == added {
					share++
				}
			}
			return unless(share == 3, "%s has %d of 12 partitions", added, share)
		})
		if took := time.Since(began); took > 5*time.Second {
			c.t.Errorf("that took %s", took)
		}
		time.Sleep(30 * time.Second)
		if moved := slices.DeleteFunc(slices.Clone(c.topic().GetEpochs()), func(epoch int32) bool { return epoch == 1 }); !slices.Equal(moved, []int32{2, 2, 2}) {
			c.t.Errorf("the partitions' epochs are %v; want three moves in all", c.topic().GetEpochs())
		}
		clients.finish()
	})
}

func TestTailCrossesToAnAgentOnceForAllItsReaders(t *testing.T) {
	simulate(t, layout{partitions: 1, flushInterval: never, flushBytes: 64 << 20}, func(c *cluster) {
		owner, far, _ := c.trio()
		readers := make([]*reader, 20)
		for i := range readers {
			readers[i] = c.reader()
			c.tasks.Go(func() { _ = readers[i].read(c.life, far.core(), nil) })
		}
		p, written, before := c.producer(0), int64(0), far.fetched.Load()
		p.padding = 8 << 10
		for range 100 {
			p.prepare(1)
			written += int64(len(p.window[0].data))
			p.writeVia(owner)
		}
		for _, r := range readers {
			c.await("a reader", func() error { return r.reached(c.ledger.ends()) })
		}
		if fetched := far.fetched.Load() - before; fetched < written || fetched > written*11/10 {
			c.t.Errorf("%s fetched %d bytes for 20 readers of %d bytes", far, fetched, written)
		}
	})
}

func TestClientsHardlyNoticeALostAgent(t *testing.T) {
	for name, loss := range map[string]struct {
		strike func(c *cluster, owner, follower *machine)
		limit  time.Duration
	}{
		"owner killed":    {func(c *cluster, owner, _ *machine) { c.kill(owner) }, 1500 * time.Millisecond},
		"owner paused":    {func(c *cluster, owner, _ *machine) { c.pause(owner) }, 4 * time.Second},
		"owner cut off":   {func(c *cluster, owner, _ *machine) { c.isolate(owner) }, 4 * time.Second},
		"follower killed": {func(c *cluster, _, follower *machine) { c.kill(follower) }, 250 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, layout{partitions: 1}, func(c *cluster) {
				owner, follower, door := c.trio()
				p := c.producer(0)
				p.write(1)
				loss.strike(c, owner, follower)
				for deadline := time.Now().Add(8 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
					p.prepare(1)
					_ = p.send(c.life, door)
				}
				if pause := p.acks.longestPause(); pause > loss.limit {
					c.t.Errorf("the producer had to wait for %s", pause)
				}
				c.restart(owner, follower)
				c.net.HealAll()
			})
		})
	}
}

// Lanes are never deleted, so agents that took each other's new ones would fill etcd.
func TestPartedAgentsDoNotFightOverLanes(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, layout{seed: seed, agents: 4, syncTime: 40 * time.Millisecond}, func(c *cluster) {
				machines := c.all()
				heal := c.part(machines[:2], machines[2:])
				for range 100 {
					time.Sleep(100 * time.Millisecond)
					c.requireFewLanes()
				}
				heal()
				c.awaitWhole()
				var claims int64
				for _, lane := range c.meta.View().Lanes {
					claims += lane.GetEpoch()
				}
				if claims > 30 {
					c.t.Errorf("lanes were claimed or closed %d times", claims)
				}
			})
		})
	}
}

// Until it has registered again, the others would take each lane that it made.
func TestAnAgentThatRegainsEtcdMakesOneLaneAtMost(t *testing.T) {
	for step := range 4 {
		t.Run(fmt.Sprint(step), func(t *testing.T) {
			simulate(t, layout{}, func(c *cluster) {
				heal := c.afflict(etcdDown, c.ownerOf(0))
				time.Sleep(17*time.Second + time.Duration(step)*800*time.Millisecond)
				heal()
				time.Sleep(3 * time.Second)
				c.awaitWhole()
				if lanes := len(c.meta.View().Lanes); lanes > 4 {
					c.t.Errorf("3 agents have made %d lanes", lanes)
				}
			})
		})
	}
}

func (c *cluster) requireFewLanes() {
	if c.t.Helper(); len(c.meta.View().Lanes) > 4*len(c.all())+4 {
		c.t.Fatalf("%d agents have made %d lanes", len(c.all()), len(c.meta.View().Lanes))
	}
}

func TestSlowDisksDelayAFailoverButDoNotPreventIt(t *testing.T) {
	simulate(t, layout{}, func(c *cluster) {
		clients := c.startLoad(time.Second)
		for _, m := range c.all() {
			m.drive().SetLatency(400 * time.Millisecond)
		}
		c.restart(c.all()...)
		clients.awaitProgress()
		c.kill(c.ownerOf(0))
		clients.finish()
	})
}
