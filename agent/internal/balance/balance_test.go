package balance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/silt/silt/segment"
)

// cluster is where partitions are, and how busy.
type cluster struct {
	random *rand.Rand
	lanes  []string
	keys   []segment.Partition
	at     map[segment.Partition]string
	rates  map[segment.Partition]float64
	// noise is how far a measured rate may be from the true one, as a fraction.
	noise float64
}

func newCluster(seed uint64, lanes int) *cluster {
	c := &cluster{random: rand.New(rand.NewPCG(seed, 0)), at: map[segment.Partition]string{}, rates: map[segment.Partition]float64{}}
	for i := range lanes {
		c.lanes = append(c.lanes, fmt.Sprint(i))
	}
	return c
}

func (c *cluster) add(lane string, rate float64) {
	key := segment.Partition{Topic: fmt.Sprint("t", c.random.IntN(3)), Index: int32(len(c.keys))}
	c.keys, c.at[key], c.rates[key] = append(c.keys, key), lane, rate
}

func (c *cluster) measure() (homes []Home, held map[string][]Partition) {
	held = map[string][]Partition{}
	for _, key := range c.keys {
		held[c.at[key]] = append(held[c.at[key]], Partition{key, c.rates[key] * (1 + c.noise*(2*c.random.Float64()-1))})
	}
	for _, lane := range c.lanes {
		home := Home{Lane: lane, Topics: map[string]int{}}
		for _, p := range held[lane] {
			home.Topics[p.Key.Topic]++
			home.Rate += p.Rate
		}
		homes = append(homes, home)
	}
	c.random.Shuffle(len(homes), func(i, j int) { homes[i], homes[j] = homes[j], homes[i] })
	return homes, held
}

// round has every agent plan, all from the same picture or each after the moves of the one before.
func (c *cluster) round(t *testing.T, atOnce bool) (moved int) {
	homes, held := c.measure()
	for _, i := range c.random.Perm(len(c.lanes)) {
		if !atOnce {
			homes, held = c.measure()
		}
		moved += c.carryOut(t, c.lanes[i], Even(c.lanes[i], held[c.lanes[i]], homes))
	}
	return moved
}

func (c *cluster) carryOut(t *testing.T, from string, moves Moves) (moved int) {
	for to, keys := range moves {
		for _, key := range keys {
			if c.at[key] != from || to == from {
				t.Fatalf("lane %s moves %v from %s to %s", from, key, c.at[key], to)
			}
			c.at[key] = to
			moved++
		}
	}
	return moved
}

func (c *cluster) settle(t *testing.T, atOnce bool) (moved int) {
	for range 10 {
		n := c.round(t, atOnce)
		if moved += n; n == 0 {
			return moved
		}
	}
	t.Fatalf("still moving after 10 rounds and %d moves", moved)
	return moved
}

// requireEven allows a fifth of the mean between any two lanes, or what whole partitions can't avoid.
func (c *cluster) requireEven(t *testing.T) {
	var total, heaviest float64
	for _, rate := range c.rates {
		total, heaviest = total+rate, max(heaviest, rate)
	}
	base, loads := max(minBase, total/float64(len(c.keys))/2), make([]float64, len(c.lanes))
	for _, key := range c.keys {
		loads[slices.Index(c.lanes, c.at[key])] += base + c.rates[key]
	}
	mean := (total + base*float64(len(c.keys))) / float64(len(c.lanes))
	if spread := slices.Max(loads) - slices.Min(loads); spread > max(0.2*mean, 1.5*(base+heaviest))*1.0001 {
		t.Fatalf("the loads are %.0f", loads)
	}
}

func forSeeds(t *testing.T, test func(t *testing.T, seed uint64, atOnce bool)) {
	for seed := range uint64(200) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { test(t, seed, seed%2 == 0) })
	}
}

func TestAgentsConvergeAndThenStayStill(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, atOnce bool) {
		c := newCluster(seed, 2+int(seed/2%6))
		crowded, rate := 1+c.random.IntN(len(c.lanes)), []float64{0, 100 << 10, 4 << 20}[c.random.IntN(3)]
		for range 1 + c.random.IntN(200) {
			c.add(c.lanes[c.random.IntN(crowded)], rate*c.random.ExpFloat64())
		}
		before := maps.Clone(c.at)
		moved := c.settle(t, atOnce)
		c.requireEven(t)
		maps.DeleteFunc(before, func(key segment.Partition, lane string) bool { return c.at[key] == lane })
		if moved > len(before)+2+len(before)/4 {
			t.Fatalf("it took %d moves to place %d partitions", moved, len(before))
		}

		// Noise may tip a few that were on the edge, but none may go to and fro.
		c.noise, moved = 0.1, 0
		for range 30 {
			moved += c.round(t, atOnce)
		}
		if moved > len(c.lanes)+len(c.keys)/10 {
			t.Fatalf("noise made %d moves among %d partitions", moved, len(c.keys))
		}
	})
}

func TestANewAgentTakesItsShareAndNothingElseMoves(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, atOnce bool) {
		old := 1 + int(seed/2%6)
		c := newCluster(seed, old+1)
		rate := []float64{0, 4 << 20}[c.random.IntN(2)]
		for i := range old * (2 + c.random.IntN(50)) {
			c.add(c.lanes[i%old], rate)
		}
		moved := c.settle(t, atOnce)
		c.requireEven(t)
		if _, held := c.measure(); moved != len(held[c.lanes[old]]) || moved > len(c.keys)/len(c.lanes)+1 {
			t.Fatalf("%d moves gave the new lane %d of %d partitions", moved, len(held[c.lanes[old]]), len(c.keys))
		}
	})
}

func TestAHotPartitionDoesNotFlap(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, atOnce bool) {
		c := newCluster(seed, 2+int(seed/2%4))
		c.add("0", 100<<20)
		for i := range c.random.IntN(30) {
			c.add(c.lanes[i%len(c.lanes)], 1<<10)
		}
		c.noise = 0.3
		moves := map[segment.Partition]int{}
		for range 30 {
			before := maps.Clone(c.at)
			c.round(t, atOnce)
			for key, lane := range before {
				if c.at[key] != lane {
					moves[key]++
				}
			}
		}
		for key, n := range moves {
			if n > 2 || key == c.keys[0] && n > 1 {
				t.Fatalf("%v moved %d times", key, n)
			}
		}
	})
}

func TestEvacuateSpreadsEverything(t *testing.T) {
	forSeeds(t, func(t *testing.T, seed uint64, _ bool) {
		c := newCluster(seed, 1+int(seed%5))
		for range 1 + c.random.IntN(100) {
			c.add("leaving", 1<<20*c.random.ExpFloat64())
		}
		homes, held := c.measure()
		if moved := c.carryOut(t, "leaving", Evacuate(held["leaving"], homes)); moved != len(c.keys) {
			t.Fatalf("%d of %d partitions moved", moved, len(c.keys))
		}
		c.requireEven(t)
	})
	if moves := Evacuate([]Partition{{}}, nil); len(moves) > 0 {
		t.Fatalf("with no homes: %v", moves)
	}
}
