// Package proxy puts loopback proxies between processes, to cut or delay their traffic and to
// count their requests to the bucket.
package proxy

import (
	"context"
	"sync"
	"time"
)

// Clients is the name of every caller that is not an agent.
const Clients = "clients"

// Anyone, in a Link, stands for every name.
const Anyone = "*"

// Link is the way that bytes take from one named party to another, whoever dialled.
type Link struct{ From, To string }

func (l Link) String() string { return l.From + ">" + l.To }

// Between returns the links of both directions.
func Between(a, b string) []Link { return []Link{{a, b}, {b, a}} }

// Fault is what a link does to its traffic. The zero value does nothing.
type Fault struct {
	// Refuse resets the link's connections, old and new.
	Refuse bool
	// BlackHole passes nothing on, not even the end of a connection. As with TCP's own
	// retransmission, what was sent meanwhile arrives late once the link heals.
	BlackHole bool
	// Delay adds to every byte's journey, and doesn't limit the rate much.
	Delay time.Duration
}

func (f Fault) String() string {
	switch {
	case f.Refuse:
		return "refusal"
	case f.BlackHole:
		return "black hole"
	}
	return "delay of " + f.Delay.String()
}

// Network is a set of proxies, and the faults of the links through them.
type Network struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	faults  map[Link]Fault
	changed chan struct{} // Closed and replaced when faults changes.
}

// NewNetwork returns a network without proxies or faults.
func NewNetwork() *Network {
	ctx, cancel := context.WithCancel(context.Background())
	return &Network{ctx: ctx, cancel: cancel, faults: map[Link]Fault{}, changed: make(chan struct{})}
}

// Set gives links a fault, in place of the one that they had.
func (n *Network) Set(fault Fault, links ...Link) {
	n.change(func() {
		for _, link := range links {
			n.faults[link] = fault
		}
	})
}

// Heal ends every fault.
func (n *Network) Heal() { n.change(func() { clear(n.faults) }) }

// Close ends every proxy and connection.
func (n *Network) Close() {
	n.cancel()
	n.running.Wait()
}

func (n *Network) change(edit func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	edit()
	close(n.changed)
	n.changed = make(chan struct{})
}

// fault returns all that ails a link, and a channel that is closed when that may have changed.
func (n *Network) fault(link Link) (Fault, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var sum Fault
	for _, match := range []Link{link, {link.From, Anyone}, {Anyone, link.To}} {
		f := n.faults[match]
		sum = Fault{sum.Refuse || f.Refuse, sum.BlackHole || f.BlackHole, max(sum.Delay, f.Delay)}
	}
	return sum, n.changed
}

// awaitOpen waits out a black hole. It reports false if the link refuses or ctx ends.
func (n *Network) awaitOpen(ctx context.Context, link Link) bool {
	for {
		fault, changed := n.fault(link)
		if fault.Refuse || !fault.BlackHole {
			return !fault.Refuse
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// awaitRefusal returns when either direction refuses, or ctx ends.
func (n *Network) awaitRefusal(ctx context.Context, link Link) {
	for {
		there, changed := n.fault(link)
		if back, _ := n.fault(link.reverse()); there.Refuse || back.Refuse {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

func (l Link) reverse() Link { return Link{l.To, l.From} }
