package simnet

import (
	"context"
	"net"
	"slices"
	"syscall"
	"time"
)

// backlog is how many connections may wait for Accept before dials wait too.
const backlog = 128

type hostState int

const (
	running hostState = iota
	killed
	vanished
)

// Host is one incarnation of a named machine. Once it is killed or has vanished, its calls and those of
// its listener and connections fail with net.ErrClosed.
type Host struct {
	net      *Network
	name     string
	state    hostState
	listener *listener // nil unless listening
}

// Host returns a fresh incarnation of the named host, whose address is the name.
// It ends the previous incarnation, and resets the connections that peers had to it.
func (n *Network) Host(name string) *Host {
	h := &Host{net: n, name: name}
	n.alter(func() {
		if old := n.hosts[name]; old != nil {
			old.stop(killed)
		}
		n.hosts[name] = h
	})
	return h
}

// Kill is kill -9: the host's bytes in flight are lost, its connections are reset and dials to it are
// refused. Resets and refusals travel as bytes do, so a cut holds them. A dead host stays as it is.
func (h *Host) Kill() { h.die(killed) }

// Vanish is a power loss: as Kill, but peers' reads and dials hear nothing until a new incarnation starts.
func (h *Host) Vanish() { h.die(vanished) }

func (h *Host) die(state hostState) {
	h.net.alter(func() {
		if h.state == running {
			h.stop(state)
		}
	})
}

func (h *Host) stop(state hostState) {
	if h.state == killed {
		return
	}
	h.state, h.listener = state, nil
	for _, c := range h.net.conns {
		if c.host != h {
			continue
		}
		c.closed = true
		c.out.loseInFlight()
		if state == killed {
			c.send(packet{end: syscall.ECONNRESET})
		}
	}
	h.net.forgetClosed()
}

func (n *Network) forgetClosed() {
	n.conns = slices.DeleteFunc(n.conns, func(c *conn) bool { return c.closed && c.peer.closed })
}

// Dial connects to the host named addr. If there is none, it tries addr without its port, since
// net/http adds one. A host that doesn't exist or doesn't listen refuses with ECONNREFUSED.
func (h *Host) Dial(ctx context.Context, addr string) (net.Conn, error) {
	n := h.net
	defer context.AfterFunc(ctx, func() { wake(&n.changed) })()
	n.mu.Lock()
	defer n.mu.Unlock()
	fail := func(err error) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Net: "sim", Source: address(h.name), Addr: address(addr), Err: err}
	}

	name := addr
	if bare, _, err := net.SplitHostPort(addr); err == nil && n.hosts[addr] == nil {
		name = bare
	}
	there, back := n.link(h.name, name), n.link(name, h.name)
	answered := time.Now().Add(n.delay(there) + n.delay(back))
	for {
		switch target := n.hosts[name]; {
		case h.state != running:
			return fail(net.ErrClosed)
		case ctx.Err() != nil:
			return fail(ctx.Err())
		case !passed(answered):
			wait(&n.changed, answered)
		case there.cut || back.cut || target != nil && target.state == vanished:
			wait(&n.changed)
		case target == nil || target.listener == nil:
			return fail(syscall.ECONNREFUSED)
		case len(target.listener.waiting) >= backlog:
			wait(&n.changed)
		default:
			local, remote := connect(h, target)
			target.listener.waiting = append(target.listener.waiting, remote)
			n.changed.Broadcast()
			return local, nil
		}
	}
}

// Listen returns the host's one listener, or a new one if that was closed.
func (h *Host) Listen() net.Listener {
	h.net.mu.Lock()
	defer h.net.mu.Unlock()
	if h.state != running {
		return &listener{host: h}
	}
	if h.listener == nil {
		h.listener = &listener{host: h}
	}
	return h.listener
}

// listener is open while it is its host's listener.
type listener struct {
	host    *Host
	waiting []*conn
}

func (l *listener) Accept() (net.Conn, error) {
	n := l.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	for l.host.listener == l {
		if len(l.waiting) > 0 {
			c := l.waiting[0]
			l.waiting = l.waiting[1:]
			n.changed.Broadcast()
			return c, nil
		}
		wait(&n.changed)
	}
	return nil, &net.OpError{Op: "accept", Net: "sim", Addr: l.Addr(), Err: net.ErrClosed}
}

func (l *listener) Close() error {
	n := l.host.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.host.listener != l {
		return &net.OpError{Op: "close", Net: "sim", Addr: l.Addr(), Err: net.ErrClosed}
	}
	for _, c := range l.waiting {
		c.close(syscall.ECONNRESET)
	}
	l.host.listener, l.waiting = nil, nil
	n.changed.Broadcast()
	return nil
}

func (l *listener) Addr() net.Addr { return address(l.host.name) }
