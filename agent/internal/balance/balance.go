// Package balance decides which partitions an agent hands to which lanes. There is no leader:
// every agent plans for the whole cluster by the same rules, and makes only its own moves.
package balance

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/silt/silt/segment"
)

const (
	// minBase is the least that a partition weighs for existing, in bytes a second.
	minBase = 256 << 10
	// Nothing moves until two lanes differ by tolerance of the mean,
	tolerance = 0.2
	// and then only partitions that weigh at most fit of the difference, so that none would move back.
	fit = 2.0 / 3
)

// Home is a lane that takes partitions.
type Home struct {
	Lane string
	// Topics counts its partitions of each topic.
	Topics map[string]int
	// Rate is in bytes a second, as is a Partition's.
	Rate float64
}

// Partition is one of the planning agent's.
type Partition struct {
	Key  segment.Partition
	Rate float64
}

// Moves lists the partitions for each lane.
type Moves map[string][]segment.Partition

// scale is a home as the plan fills or empties it.
type scale struct {
	Home
	count  int
	weight float64
}

// weigh returns the homes in a fixed order, and what a partition weighs beside its rate.
func weigh(homes []Home, extra []Partition) (scales []*scale, base float64) {
	count, rate := len(extra), 0.0
	for _, p := range extra {
		rate += p.Rate
	}
	for _, h := range homes {
		s := &scale{Home: Home{Lane: h.Lane, Rate: h.Rate, Topics: map[string]int{}}}
		maps.Copy(s.Topics, h.Topics)
		for _, n := range h.Topics {
			s.count += n
		}
		scales, count, rate = append(scales, s), count+s.count, rate+h.Rate
	}
	base = max(minBase, rate/float64(max(1, count))/2)
	for _, s := range scales {
		s.weight = float64(s.count)*base + s.Rate
	}
	slices.SortFunc(scales, func(a, b *scale) int { return cmp.Compare(a.Lane, b.Lane) })
	return scales, base
}

func byWeight(a, b *scale) int { return cmp.Compare(a.weight, b.weight) }

func byRate(a, b Partition) int { return cmp.Or(cmp.Compare(a.Rate, b.Rate), b.Key.Compare(a.Key)) }

func (s *scale) add(count int, weight float64) { s.count, s.weight = s.count+count, s.weight+weight }

// Evacuate spreads all the partitions of a lane that is going away over the homes.
func Evacuate(partitions []Partition, homes []Home) Moves {
	moves := Moves{}
	if len(homes) == 0 {
		return moves
	}
	scales, base := weigh(homes, partitions)
	for _, p := range slices.Backward(slices.SortedFunc(slices.Values(partitions), byRate)) {
		to := slices.MinFunc(scales, byWeight)
		to.add(1, base+p.Rate)
		moves[to.Lane] = append(moves[to.Lane], p.Key)
	}
	return moves
}

// Even returns the moves of lane self, which holds partitions, that even out the homes.
func Even(self string, partitions []Partition, homes []Home) Moves {
	moves := Moves{}
	scales, base := weigh(homes, nil)
	var total float64
	for _, s := range scales {
		total += s.weight
	}
	if len(scales) < 2 || slices.MaxFunc(scales, byWeight).weight-slices.MinFunc(scales, byWeight).weight <= tolerance*total/float64(len(scales)) {
		return moves
	}
	own := map[string][]Partition{}
	for _, p := range slices.SortedFunc(slices.Values(partitions), byRate) {
		own[p.Key.Topic] = append(own[p.Key.Topic], p)
	}
	for givers := slices.Clone(scales); len(givers) > 0; {
		from, to := slices.MaxFunc(givers, byWeight), slices.MinFunc(scales, byWeight)
		limit := fit * (from.weight - to.weight)
		// Of another agent's partitions only the mean is known.
		weight := from.weight / float64(max(1, from.count))
		ok := from.count > 0 && weight <= limit
		if from.Lane == self {
			var p Partition
			if p, ok = take(own, from, to, limit-base, base); ok {
				weight = base + p.Rate
				moves[to.Lane] = append(moves[to.Lane], p.Key)
			}
		}
		if ok {
			from.add(-1, -weight)
			to.add(1, weight)
		}
		givers = slices.DeleteFunc(givers, func(s *scale) bool { return s == to || s == from && !ok })
	}
	return moves
}

// take removes the partition that is best to move, of those with at most maxRate: a busy one, so that
// few move, and of equals one whose topic is most crowded here.
func take(own map[string][]Partition, from, to *scale, maxRate, base float64) (best Partition, ok bool) {
	var bestAt int
	rank := func(p Partition) []int {
		return []int{int(p.Rate / base), from.Topics[p.Key.Topic] - to.Topics[p.Key.Topic]}
	}
	for _, partitions := range own {
		at := sort.Search(len(partitions), func(i int) bool { return partitions[i].Rate > maxRate }) - 1
		if at >= 0 && (!ok || cmp.Or(slices.Compare(rank(partitions[at]), rank(best)), best.Key.Compare(partitions[at].Key)) > 0) {
			best, bestAt, ok = partitions[at], at, true
		}
	}
	if topic := best.Key.Topic; ok {
		own[topic] = slices.Delete(own[topic], bestAt, bestAt+1)
		from.Topics[topic]--
		to.Topics[topic]++
	}
	return best, ok
}
