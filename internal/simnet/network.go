// Package simnet is a network of net.Conns in memory, with seeded delays, cuts and dying hosts.
// It starts no lasting goroutines, and all of its waiting is durable in the sense of testing/synctest.
package simnet

import (
	"hash/fnv"
	"math/rand/v2"
	"sync"
	"syscall"
	"time"
)

// defaultBufferBytes exceeds the flow-control window of net/http's HTTP/2 server. Its client holds
// a sync.Mutex while it writes, and synctest's clock stops while anyone waits for a mutex, so a
// write that blocked there would hang the test.
const defaultBufferBytes = 4 << 20

// Network is a set of named hosts. It is safe for concurrent use.
type Network struct {
	seed uint64

	mu      sync.Mutex // guards all of this, and every Host, listener, conn and pipe
	changed sync.Cond  // wakes dials and accepts
	hosts   map[string]*Host
	links   map[[2]string]*link
	conns   []*conn // both ends of each connection, oldest first, until both are closed

	maxDelay    time.Duration
	bufferBytes int
}

// link is one direction between two names. It outlives their incarnations.
type link struct {
	cut    bool
	delays *rand.Rand // its own, so that traffic elsewhere doesn't alter its delays
}

// New returns a network with no hosts and no delay.
func New(seed uint64) *Network {
	n := &Network{seed: seed, hosts: map[string]*Host{}, links: map[[2]string]*link{}, bufferBytes: defaultBufferBytes}
	n.changed.L = &n.mu
	return n
}

func (n *Network) link(from, to string) *link {
	key := [2]string{from, to}
	if n.links[key] == nil {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(from + "\x00" + to))
		n.links[key] = &link{delays: rand.New(rand.NewPCG(n.seed, hash.Sum64()))}
	}
	return n.links[key]
}

func (n *Network) delay(l *link) time.Duration {
	if n.maxDelay <= 0 {
		return 0
	}
	return 1 + time.Duration(l.delays.Int64N(int64(n.maxDelay)))
}

// alter applies a fault. Bytes arrive only when someone looks, so those that were due before the
// fault are delivered first.
func (n *Network) alter(fault func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, c := range n.conns {
		c.in.deliver()
		c.changed.Broadcast() // its waiters run once the lock is free, and so after the fault
	}
	fault()
	n.changed.Broadcast()
}

// Cut stops traffic in one direction. Dials either way hang, since they need both directions.
// Bytes, closes and resets are held, and arrive in order after healing.
func (n *Network) Cut(from, to string) { n.alter(func() { n.link(from, to).cut = true }) }

// Heal undoes Cut(from, to).
func (n *Network) Heal(from, to string) { n.alter(func() { n.link(from, to).cut = false }) }

// HealAll undoes every Cut.
func (n *Network) HealAll() {
	n.alter(func() {
		for _, l := range n.links {
			l.cut = false
		}
	})
}

// Break resets the connections between two hosts at once, cut or not. Unread bytes are lost.
func (n *Network) Break(a, b string) {
	n.alter(func() {
		for _, c := range n.conns {
			local, remote := c.host.name, c.peer.host.name
			if local == a && remote == b || local == b && remote == a {
				*c.in = pipe{link: c.in.link, end: syscall.ECONNRESET}
			}
		}
	})
}

// SetDelay gives each write, and each leg of a dial, a seeded delay up to max. Order is kept.
func (n *Network) SetDelay(max time.Duration) { n.alter(func() { n.maxDelay = max }) }

// SetBuffer sets how many bytes each direction of a connection holds, in flight and unread together,
// before writers block. Under HTTP/2, keep it above the server's window for a connection.
func (n *Network) SetBuffer(bytes int) { n.alter(func() { n.bufferBytes = bytes }) }

// wait releases cond's lock until a broadcast or the earliest of the times that are not zero.
func wait(cond *sync.Cond, times ...time.Time) {
	for _, t := range times {
		if !t.IsZero() {
			defer time.AfterFunc(time.Until(t), func() { wake(cond) }).Stop()
		}
	}
	cond.Wait()
}

// wake takes the lock so that it can't slip in between a waiter's check and its Wait.
func wake(cond *sync.Cond) {
	cond.L.Lock()
	defer cond.L.Unlock()
	cond.Broadcast()
}

// passed reports whether t is set and has come.
func passed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// address is a host's name.
type address string

func (address) Network() string  { return "sim" }
func (a address) String() string { return string(a) }
