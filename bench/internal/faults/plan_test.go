package faults

import (
	"reflect"
	"slices"
	"testing"
)

var sevenNames = []string{"a1", "a2", "a3", "a4", "a5", "a6", "a7"}

func plan(seed uint64, replicas, episodes int) (all []episode) {
	p := newPlanner(seed, sevenNames[:replicas+spares], replicas)
	for range episodes {
		all = append(all, p.next())
	}
	return all
}

func TestASeedGivesOnePlan(t *testing.T) {
	if !reflect.DeepEqual(plan(1, 3, 50), plan(1, 3, 50)) {
		t.Error("one seed gave two plans")
	}
	if reflect.DeepEqual(plan(1, 3, 50), plan(2, 3, 50)) {
		t.Error("two seeds gave one plan")
	}
}

func TestPlansUseEveryFaultAndLoseNoMoreDisksThanIsSafe(t *testing.T) {
	for seed := range uint64(20) {
		for _, replicas := range []int{3, 5} {
			seen := map[kind]bool{}
			for n, e := range plan(seed, replicas, 100) {
				for i, s := range e.steps {
					seen[s.kind] = true
					if s.losesDisks() && (i > 0 || !e.fromHealth || 2*len(s.agents) >= replicas) {
						t.Fatalf("seed %d, %d replicas: episode %d may lose an ack: %+v", seed, replicas, n, e)
					}
				}
				if len(slices.Compact(slices.Sorted(slices.Values(e.members)))) < replicas {
					t.Fatalf("seed %d: episode %d leaves %v for %d replicas", seed, n, e.members, replicas)
				}
			}
			for _, k := range append([]kind{add, wipe, retire}, overlapping...) {
				if !seen[k] {
					t.Errorf("seed %d, %d replicas: no %s", seed, replicas, k)
				}
			}
		}
	}
}
