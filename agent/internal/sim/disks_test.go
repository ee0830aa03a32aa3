package sim

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// damage flips a bit of a record in a machine's journals.
func (c *cluster) damage(m *machine, id recordID) {
	c.t.Helper()
	for _, name := range m.journalFiles("") {
		if at := bytes.Index(m.contents(name), id.value(0)); at >= 0 {
			c.flipBit(m, name, at)
			return
		}
	}
	c.t.Fatalf("%s doesn't hold %v", m, id)
}

func TestPowerLossEverywhereNeedsNoOperator(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, layout{seed: seed, syncTime: 20 * time.Millisecond}, func(c *cluster) {
				clients := c.startLoad(20 * time.Millisecond)
				if !c.ambush(anyAck, func(*machine) { c.cutPower(c.all()...) })(patience) {
					c.t.Fatal("no ack came")
				}
				c.start(c.all()...)
				c.awaitWhole()
				clients.finish()
			})
		})
	}
}

func TestHeirWithAFlippedBitUsesASoundCopy(t *testing.T) {
	for name, after := range map[string]int{"in the middle": 5, "in the last frame": 0} {
		t.Run(name, func(t *testing.T) {
			simulate(t, layout{flushInterval: never}, func(c *cluster) {
				heir, second, third := c.trio()
				p := c.producer(0)
				p.write(5)
				id := p.writeVia(heir)
				p.write(after)
				time.Sleep(20 * time.Millisecond) // until every disk has it
				c.kill(c.all()...)
				c.damage(heir, id)
				// The last owner is first in line.
				c.start(heir)
				time.Sleep(time.Second)
				c.start(second, third)
				p.write(1)
				if !c.logged(heir, "is damaged") || !c.logged(heir, `"recovered a lane" agent=`+heir.name+" lane="+c.laneOf(0).GetId()) {
					c.t.Errorf("%s did not report the damage and recover the lane", heir)
				}
				c.awaitWhole()
			})
		})
	}
}

func TestLaneWaitsForTheOnlySoundCopy(t *testing.T) {
	simulate(t, layout{flushInterval: never}, func(c *cluster) {
		a, b, behind := c.trio()
		heal := c.isolate(behind)
		x := c.producer(0).writeVia(a)
		c.kill(c.all()...)
		heal()
		c.damage(a, x)
		c.start(a, behind)

		c.awaitWaiting(b)
		p := c.producer(0)
		p.requireNoAck(10*time.Second, a, behind)
		if !c.logged(c.ownerOf(0), "of agent "+b.name) {
			c.t.Errorf("the log doesn't name %s", b)
		}
		c.start(b)
		p.write(1)
		c.awaitWhole()
	})
}

func TestDiskStopsCountingAtItsFirstFailedSync(t *testing.T) {
	simulate(t, layout{partitions: 1, flushInterval: never}, func(c *cluster) {
		owner, failing, away := c.trio()
		p := c.producer(0)
		p.write(3)
		time.Sleep(2 * time.Second) // until nothing else is being synced
		c.kill(away)
		c.failNextSync(failing)
		p.requireNoAck(5*time.Second, owner, failing)
		if !c.logged(failing, "the journal disk failed") {
			c.t.Error("the failure was not reported")
		}
		c.restart(failing)
		p.write(3)
		c.cutPower(c.all()...)
		c.wipe(owner)
		c.start(c.all()...)
		p.write(1)
		c.awaitWhole()
	})
}

func TestFullDiskStopsNobodyElseAndRecovers(t *testing.T) {
	simulate(t, layout{}, func(c *cluster) {
		clients, full := c.startLoad(100*time.Millisecond), c.ownerOf(0)
		agent, makeRoom := full.core(), c.fill(full, 0)
		full.drive().SetCapacity(1) // so that trimming frees nothing
		c.await("the status to name the disk", func() error {
			problems := fmt.Sprint(c.status().GetProblems())
			return unless(strings.Contains(problems, "no space left"), "the problems are %s", problems)
		})
		for range 4 {
			time.Sleep(3 * time.Second)
			clients.awaitProgress()
		}
		if pause := clients.longestPause(); pause > 2*time.Second {
			c.t.Errorf("clients had to wait for %s", pause)
		}
		makeRoom()
		c.awaitWhole()
		if full.core() != agent {
			c.t.Error("the agent was restarted")
		}
		clients.finish()
	})
}

// With one replica there is no other copy, so a file that is trimmed but still listed would cost the whole journal.
func TestOnlyDiskFailsWhileItTrims(t *testing.T) {
	faults := map[string]func(*cluster, *machine) (heal func()){
		"full": func(c *cluster, m *machine) func() {
			heal := c.fill(m, 0)
			m.drive().SetCapacity(1)
			return heal
		},
		"failed sync": func(c *cluster, m *machine) func() {
			c.failNextSync(m)
			return func() {}
		},
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			simulate(t, layout{replicas: 1, flushInterval: never}, func(c *cluster) {
				only, p := c.ownerOf(0), c.producer(0)
				p.write(3)
				time.Sleep(500 * time.Millisecond)
				_, err := only.core().Flush(c.life, &siltv1.FlushRequest{})
				c.must(err)
				p.write(3)
				time.Sleep(900 * time.Millisecond) // until just before the flushed file is trimmed
				heal := fault(c, only)
				time.Sleep(3 * time.Second)
				c.kill(only)
				heal()
				c.start(only)
				p.write(1)
			})
		})
	}
}

func TestCleanStopNeedsNoDisk(t *testing.T) {
	for _, replicas := range []int{1, 3, 5} {
		for order, size := range map[string]int{"together": replicas, "in turn": 1} {
			t.Run(fmt.Sprint(replicas, " stop ", order), func(t *testing.T) {
				simulate(t, layout{replicas: replicas, flushInterval: never}, func(c *cluster) {
					clients := c.startLoad(200 * time.Millisecond)
					for machines := range slices.Chunk(c.all(), size) {
						c.must(c.stop(machines...))
					}
					c.wipe(c.all()...)
					c.start(c.all()...)
					c.awaitWhole()
					clients.finish()
				})
			})
		}
	}
}

func TestLostDisksAreAwaitedUntilAbandoned(t *testing.T) {
	simulate(t, layout{partitions: 1, flushInterval: never}, func(c *cluster) {
		p := c.producer(0)
		p.write(5)
		_, err := c.anyCore().Flush(c.life, &siltv1.FlushRequest{})
		c.must(err)
		flushed := c.ledger.ends()[0]
		p.write(5)
		acked := c.ledger.ends()[0]
		c.wipe(c.all()...)
		c.start(c.all()...)

		for _, m := range c.all() {
			c.awaitWaiting(m)
		}
		report, err := c.anyCore().Abandon(c.life, &siltv1.AbandonRequest{})
		c.must(err)
		if risk := report.GetAtRisk(); len(report.GetDisks()) != 3 || len(risk) != 1 || risk[0].GetStart() != flushed {
			c.t.Errorf("the report is %v; want 3 disks, and the offsets from %d on", report, flushed)
		}
		p.requireNoAck(20*time.Second, c.all()...)

		c.must(c.abandon())
		p.write(2)
		if lost := c.audit(); lost != int(acked-flushed) {
			c.t.Errorf("%d records are lost; want the %d that were not flushed", lost, acked-flushed)
		}
	})
}

func TestOvertakenBatchIsNotSaidToBeStored(t *testing.T) {
	simulate(t, layout{replicas: 1}, func(c *cluster) {
		p := c.producer(0)
		p.write(1)
		c.wipe(c.all()...)
		c.start(c.all()...)
		c.awaitWaiting(c.all()[0])
		c.must(c.abandon())
		c.producer(0).write(1)

		// The lane has forgotten the producer, and the first of its two batches is held up.
		p.prepare(2)
		first := p.window[:1]
		p.window = p.window[1:]
		p.drain()
		p.window = first
		if err := p.send(c.life, c.ownerOf(0)); apierr.CodeOf(err) != apierr.OutOfSequence {
			c.t.Errorf("the first batch got: %v", err)
		}
	})
}
