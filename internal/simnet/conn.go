package simnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// conn is one end of a connection.
type conn struct {
	host    *Host
	peer    *conn
	in, out *pipe
	changed *sync.Cond // shared by both ends

	closed                      bool
	writing                     bool // a Write is under way, and others must not interleave with it
	readDeadline, writeDeadline time.Time
}

func connect(from, to *Host) (local, remote *conn) {
	n := from.net
	there, back := &pipe{link: n.link(from.name, to.name)}, &pipe{link: n.link(to.name, from.name)}
	changed := sync.NewCond(&n.mu)
	local = &conn{host: from, in: back, out: there, changed: changed}
	remote = &conn{host: to, in: there, out: back, changed: changed, peer: local}
	local.peer = remote
	n.conns = append(n.conns, local, remote)
	return local, remote
}

func (c *conn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		c.in.deliver()
		switch {
		case c.closed:
			return 0, c.describe("read", net.ErrClosed)
		case passed(c.readDeadline):
			return 0, c.describe("read", os.ErrDeadlineExceeded)
		case c.in.arrived.Len() > 0 || len(p) == 0:
			c.changed.Broadcast()
			return c.in.arrived.Read(p)
		case c.in.end == io.EOF:
			return 0, io.EOF
		case c.in.end != nil:
			return 0, c.describe("read", c.in.end)
		}
		wait(c.changed, c.readDeadline, c.in.nextArrival())
	}
}

func (c *conn) Write(p []byte) (written int, err error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	myTurn := false
	defer func() {
		if myTurn {
			c.writing = false
			c.changed.Broadcast()
		}
	}()
	for {
		if err := c.writeError(); err != nil {
			return written, c.describe("write", err)
		}
		if !c.writing {
			c.writing, myTurn = true, true
		}
		if n := min(len(p)-written, c.host.net.bufferBytes-c.out.heldBytes()); myTurn && n > 0 {
			c.send(packet{data: bytes.Clone(p[written : written+n])})
			written += n
		}
		if written == len(p) {
			return written, nil
		}
		wait(c.changed, c.writeDeadline, c.in.nextArrival())
	}
}

func (c *conn) writeError() error {
	c.in.deliver()
	switch {
	case c.closed:
		return net.ErrClosed
	case passed(c.writeDeadline):
		return os.ErrDeadlineExceeded
	case c.in.end == io.EOF:
		return syscall.EPIPE
	}
	return c.in.end
}

func (c *conn) send(p packet) {
	p.due = time.Now().Add(c.host.net.delay(c.out.link))
	c.out.inFlight = append(c.out.inFlight, p)
	c.out.inFlightBytes += len(p.data)
	c.changed.Broadcast()
}

// Close lets the peer read what was written, and then io.EOF.
func (c *conn) Close() error {
	return c.ifOpen("close", func() { c.close(io.EOF) })
}

func (c *conn) close(end error) {
	c.closed = true
	c.send(packet{end: end})
	c.host.net.forgetClosed()
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.ifOpen("set", func() { c.readDeadline, c.writeDeadline = t, t })
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.ifOpen("set", func() { c.readDeadline = t })
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.ifOpen("set", func() { c.writeDeadline = t })
}

func (c *conn) ifOpen(op string, change func()) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return c.describe(op, net.ErrClosed)
	}
	change()
	c.changed.Broadcast()
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return address(c.host.name) }
func (c *conn) RemoteAddr() net.Addr { return address(c.peer.host.name) }

func (c *conn) describe(op string, err error) error {
	return &net.OpError{Op: op, Net: "sim", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}
