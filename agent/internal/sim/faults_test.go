package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/silt/silt/internal/await"
)

const journalSuffix = ".journal"

// alter sets a fault by calling change with 1, and returns what lifts it, with -1. Faults may overlap.
func (c *cluster) alter(what string, change func(by int)) (heal func()) {
	apply := func(prefix string, by int) {
		c.notef("%s%s", prefix, what)
		c.mu.Lock()
		change(by)
		c.mu.Unlock()
		c.changed.Notify()
	}
	apply("", 1)
	return func() { apply("over: ", -1) }
}

func (c *cluster) afflict(t trouble, machines ...*machine) (heal func()) {
	return c.alter(fmt.Sprintf("%s for %v", t, machines), func(by int) {
		for _, m := range machines {
			m.troubles[t] += by
		}
	})
}

// countCuts needs c.mu held.
func (c *cluster) countCuts(from, to []*machine, by int) {
	for _, a := range from {
		for _, b := range to {
			link := [2]string{a.name, b.name}
			if c.cuts[link] += by; c.cuts[link] > 0 {
				c.net.Cut(a.name, b.name)
			} else {
				c.net.Heal(a.name, b.name)
			}
		}
	}
}

// mute holds the traffic in one direction.
func (c *cluster) mute(from, to []*machine) (heal func()) {
	return c.alter(fmt.Sprintf("nothing gets from %v to %v", from, to), func(by int) { c.countCuts(from, to, by) })
}

func (c *cluster) part(these, those []*machine) (heal func()) {
	return c.alter(fmt.Sprintf("%v and %v are parted", these, those), func(by int) {
		c.countCuts(these, those, by)
		c.countCuts(those, these, by)
	})
}

// isolate parts machines from the other agents, but not from clients, etcd or the bucket.
func (c *cluster) isolate(machines ...*machine) (heal func()) {
	return c.part(machines, c.others(machines...))
}

// pause stands for SIGSTOP. Goroutines can't be stopped, so each freezes at its next call to the world.
func (c *cluster) pause(m *machine) (resume func()) {
	self, others := []*machine{m}, c.others(m)
	c.mu.Lock()
	p, disk := m.process, m.disk
	c.mu.Unlock()
	return c.alter(m.name+" is paused", func(by int) {
		c.countCuts(self, others, by)
		c.countCuts(others, self, by)
		if p != nil {
			p.paused += by
			disk.Stall(p.paused > 0)
		}
	})
}

// fill leaves a disk with only so much room.
func (c *cluster) fill(m *machine, roomBytes int64) (heal func()) {
	d := m.drive()
	return c.alter(fmt.Sprintf("the disk of %s has %d bytes of room", m, roomBytes), func(by int) {
		d.SetCapacity(max(0, int64(by)*(d.Used()+roomBytes)))
	})
}

func (c *cluster) failNextSync(m *machine) {
	c.notef("the next sync of %s will fail", m)
	m.drive().FailNextSync()
}

func (m *machine) hasFailedSync() bool {
	m.c.mu.Lock()
	defer m.c.mu.Unlock()
	return m.process != nil && m.process.syncFailed
}

// journalFiles returns the names of a machine's files of one lane, or with "" of all.
func (m *machine) journalFiles(lane string) []string {
	names, err := m.drive().List()
	m.c.must(err)
	return slices.DeleteFunc(names, func(name string) bool {
		return !strings.HasSuffix(name, journalSuffix) || lane != "" && !strings.HasPrefix(name, "lane"+lane+"-")
	})
}

// contents syncs the file, as opening it does.
func (m *machine) contents(name string) []byte {
	f, err := m.drive().Open(name)
	if err != nil {
		return nil // it has just been trimmed
	}
	data := make([]byte, f.Size())
	_, err = f.ReadAt(data, 0)
	m.c.must(err)
	m.c.must(f.Close())
	return data
}

func (c *cluster) flipBit(m *machine, name string, offset int) {
	c.notef("flip a bit of %s on %s, at byte %d: %v", name, m, offset, m.drive().FlipBit(name, int64(offset)))
}

// step names a moment at which a fault can be aimed.
type step string

const (
	afterAck     step = "after an ack"
	afterNewFile step = "after a new file"
)

type trap struct {
	matches func(*machine, step) bool
	strike  func(*machine)
	sprung  chan struct{}
}

// step springs the trap, if this is its moment, on the goroutine that has come to it.
func (c *cluster) step(p *process, s step) {
	c.mu.Lock()
	t := c.trap
	if t == nil || p.process != p || !t.matches(p.machine, s) {
		c.mu.Unlock()
		return
	}
	c.trap = nil
	c.mu.Unlock()
	c.notef("%s of %s:", s, p.name)
	t.strike(p.machine)
	close(t.sprung)
}

// ambush has strike called at the first step that matches. The function that it returns waits for
// that, up to a limit, and reports whether it came. Neither matches nor strike may block.
func (c *cluster) ambush(matches func(*machine, step) bool, strike func(*machine)) (sprung func(limit time.Duration) bool) {
	t := &trap{matches, strike, make(chan struct{})}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trap = t
	return func(limit time.Duration) bool {
		_ = await.Wake(c.life, t.sprung, limit)
		c.mu.Lock()
		missed := c.trap == t
		c.trap = nil
		c.mu.Unlock()
		if !missed {
			<-t.sprung
		}
		return !missed
	}
}

// nthStep matches the nth step, counted from 0, that some machines take for themselves.
func nthStep(n int, machines ...*machine) func(*machine, step) bool {
	return func(m *machine, s step) bool {
		if s == afterAck || !slices.Contains(machines, m) {
			return false
		}
		n--
		return n < 0
	}
}

func anyAck(_ *machine, s step) bool { return s == afterAck }

// heirBegins matches the first file that is made by the next owner of a partition's lane.
func (c *cluster) heirBegins(partition int32) func(*machine, step) bool {
	before := c.laneOf(partition)
	return func(m *machine, s step) bool {
		now := c.meta.View().Lanes[before.GetId()]
		return s == afterNewFile && now.GetEpoch() > before.GetEpoch() && now.GetOwner().GetName() == m.name
	}
}
