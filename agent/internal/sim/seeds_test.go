package sim

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

var (
	firstSeed = flag.Uint64("first", 1, "the first seed of the simulation")
	seedCount = flag.Uint64("seeds", defaultSeeds, "how many seeds the simulation runs")
)

// Every so many seeds, one loses more disks than the design allows for, and another goes on until
// all is archived and collected.
const beyondEvery, settleEvery = 8, 8

func TestSeeds(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			plan := rand.New(rand.NewPCG(seed, 0))
			simulate(t, drawLayout(seed, plan), func(c *cluster) {
				clients := c.startLoad(oneOf(plan, 300*time.Millisecond, 800*time.Millisecond))
				s := newStorm(c, plan)
				for range 1 + plan.IntN(2) {
					s.round()
				}
				if seed%beyondEvery == 0 {
					s.disaster()
				}
				s.end()
				clients.finish()
				if seed%settleEvery == 1 {
					c.awaitArchived()
					c.awaitCollected()
				}
			})
			if t.Failed() {
				t.Logf("run it again with: go test ./agent/internal/sim -run Seeds -first %d -seeds 1 -count 50", seed)
			}
		})
	}
}

func drawLayout(seed uint64, r *rand.Rand) layout {
	l := layout{
		seed: seed, replicas: oneOf(r, 1, 1, 3, 3, 3, 3, 3, 3, 3, 5), zones: oneOf(r, 0, 0, 2, 3), partitions: 1 + r.IntN(4),
		flushInterval: oneOf(r, 300*time.Millisecond, 2*time.Second, 10*time.Second),
		flushBytes:    oneOf[int64](r, 4<<10, 1<<20), budget: oneOf[int64](r, 96<<10, 64<<20, 64<<20), memory: oneOf[int64](r, 256<<10, 64<<20),
		syncTime: oneOf(r, time.Millisecond, 10*time.Millisecond, 40*time.Millisecond),
		delay:    oneOf(r, 200*time.Microsecond, 2*time.Millisecond, 10*time.Millisecond),
		skew:     oneOf(r, 0, time.Second, time.Hour),
	}
	l.agents = l.replicas + oneOf(r, 0, 0, 1)
	l.archiveAfter, l.grace = oneOf(r, 500*time.Millisecond, 2*time.Second, 4*time.Second), oneOf(r, 2*time.Second, 4*time.Second)
	// Segments of the first size are too large to merge, so manifests come soon.
	l.segmentBytes = oneOf[int64](r, 4<<10, 12<<10, 0)
	return l
}
