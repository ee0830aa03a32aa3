package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/silt/silt/bench/internal/proxy"
	"github.com/silt/silt/bench/internal/rig"
)

// spares is how many agents can be added to those that a run starts with.
const spares = 2

type kind string

const (
	kill      kind = "kill"
	killAll   kind = "kill all"
	freeze    kind = "freeze"
	terminate kind = "terminate"
	drain     kind = "drain"
	add       kind = "add"
	wipe      kind = "wipe"
	retire    kind = "retire" // Drain, stop and wipe for good.
	cutPeers  kind = "cut peers"
	cutClient kind = "cut clients"
	cutEtcd   kind = "cut etcd"
	cutBucket kind = "cut bucket"
	isolate   kind = "isolate"
)

// Any of these may come on top of any other fault. None loses a disk.
var overlapping = []kind{kill, killAll, freeze, terminate, drain, cutPeers, cutClient, cutEtcd, cutBucket, isolate}

// step is one fault.
type step struct {
	after  time.Duration // Since the step before.
	kind   kind
	agents []string
	links  []proxy.Link
	fault  proxy.Fault
}

func (s step) losesDisks() bool { return s.kind == wipe || s.kind == retire }

func (s step) String() string {
	if s.links != nil {
		return fmt.Sprintf("%s: %v on %v", s.kind, s.fault, s.links)
	}
	return string(s.kind) + " " + strings.Join(s.agents, " ")
}

// episode is a few faults that overlap, and then all heal.
type episode struct {
	// fromHealth waits first for whole journals and a flowing load. Without it the faults hit a
	// cluster that is still recovering.
	fromHealth bool
	steps      []step
	hold       time.Duration
	// members are the agents that run once it has healed.
	members []string
}

// planner makes episodes from a seed alone, so a run's faults repeat, though not their timing.
type planner struct {
	rng     *rand.Rand
	least   int // Members.
	maxLost int // Disks at once.
	members []string
	absent  []string
	// deck deals each episode's first fault, so that a short run has no kind twice.
	deck []kind
}

func newPlanner(seed uint64, names []string, replicas int) *planner {
	least := len(names) - spares
	return &planner{
		rng: rand.New(rand.NewPCG(seed, 0)), least: least, maxLost: (replicas - 1) / 2,
		members: slices.Clone(names[:least]), absent: slices.Clone(names[least:]),
	}
}

func (p *planner) next() episode {
	first := p.step(p.deal())
	e := episode{
		fromHealth: first.losesDisks() || p.rng.IntN(3) > 0,
		steps:      []step{first},
		// Some end before anyone has noticed them, and some outlast every timeout and lease.
		hold: p.pick(0, 300*time.Millisecond, time.Second, 2*time.Second, 4*time.Second, 12*time.Second),
	}
	for range p.rng.IntN(3) {
		s := p.step(overlapping[p.rng.IntN(len(overlapping))])
		s.after = p.pick(0, 50*time.Millisecond, 500*time.Millisecond, 2*time.Second)
		e.steps = append(e.steps, s)
	}
	e.members = slices.Clone(p.members)
	return e
}

// pick returns a time between two neighbouring bounds.
func (p *planner) pick(bounds ...time.Duration) time.Duration {
	i := p.rng.IntN(len(bounds) - 1)
	return (bounds[i] + time.Duration(p.rng.Int64N(int64(bounds[i+1]-bounds[i])))).Round(time.Millisecond)
}

func (p *planner) deal() kind {
	for {
		if len(p.deck) == 0 {
			p.deck = append([]kind{add, wipe, wipe, retire}, overlapping...)
			p.rng.Shuffle(len(p.deck), func(i, j int) { p.deck[i], p.deck[j] = p.deck[j], p.deck[i] })
		}
		k := p.deck[0]
		p.deck = p.deck[1:]
		impossible := k == add && len(p.absent) == 0 || k == retire && len(p.members) == p.least || k == wipe && p.maxLost == 0
		if !impossible {
			return k
		}
	}
}

func (p *planner) step(k kind) step {
	p.rng.Shuffle(len(p.members), func(i, j int) { p.members[i], p.members[j] = p.members[j], p.members[i] })
	victim := p.members[0]
	s := step{kind: k, agents: []string{victim}}
	switch k {
	case killAll:
		s.agents = slices.Clone(p.members)
	case wipe:
		s.agents = slices.Clone(p.members[:1+p.rng.IntN(p.maxLost)])
	case add:
		s.agents = []string{p.absent[0]}
		p.members, p.absent = append(p.members, p.absent[0]), p.absent[1:]
	case retire:
		p.members, p.absent = p.members[1:], append(p.absent, victim)
	case cutPeers:
		p.cut(&s, victim, p.members[1:min(2+p.rng.IntN(len(p.members)), len(p.members))]...)
	case cutClient:
		p.cut(&s, victim, proxy.Clients)
	case cutEtcd:
		p.cut(&s, p.oneOrAll(victim), rig.Etcd)
	case cutBucket:
		p.cut(&s, p.oneOrAll(victim), rig.Bucket)
	case isolate:
		p.cut(&s, victim, proxy.Anyone)
	}
	return s
}

func (p *planner) oneOrAll(victim string) string {
	return []string{victim, proxy.Anyone}[p.rng.IntN(2)]
}

// cut gives a step a fault between a and the others: both ways, or now and then only one.
func (p *planner) cut(s *step, a string, others ...string) {
	s.agents = nil
	delay := p.pick(time.Millisecond, 50*time.Millisecond, 800*time.Millisecond)
	s.fault = []proxy.Fault{{Refuse: true}, {BlackHole: true}, {BlackHole: true}, {Delay: delay}}[p.rng.IntN(4)]
	way := p.rng.IntN(6)
	for _, other := range others {
		links := proxy.Between(a, other)
		if way < len(links) {
			links = links[way : way+1]
		}
		s.links = append(s.links, links...)
	}
}
