package proxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/silt/silt/bench/internal/meter"
)

const (
	chunkBytes = 64 << 10
	// A direction of a connection holds at most this many chunks; then its sender waits.
	chunksInFlight = 64
	maxHeadBytes   = 16 << 10
)

// Listen starts a proxy that carries link.From's connections to link.To at target, and returns
// its address. With From set to Anyone, an agent is known by the Silt-Peer header of its first
// request, and any other caller is one of the Clients.
func (n *Network) Listen(link Link, target string) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(n.ctx, func() { _ = listener.Close() })
	n.running.Go(func() {
		for n.ctx.Err() == nil {
			caller, err := listener.Accept()
			if err != nil {
				_ = meter.Sleep(n.ctx, 10*time.Millisecond) // Out of descriptors, or closed.
				continue
			}
			n.running.Go(func() { n.relay(link, caller.(*net.TCPConn), target) })
		}
	})
	return listener.Addr().String(), nil
}

func (n *Network) relay(link Link, caller *net.TCPConn, target string) {
	ctx, abort := context.WithCancel(n.ctx)
	defer abort()
	defer closeWith(ctx, caller)()

	var fromCaller io.Reader = caller
	if link.From == Anyone {
		link.From, fromCaller = identify(caller)
	}
	n.running.Go(func() {
		n.awaitRefusal(ctx, link)
		abort()
	})
	if !n.awaitOpen(ctx, link) {
		abort()
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		abort()
		return
	}
	callee := conn.(*net.TCPConn)
	defer closeWith(ctx, callee)()

	var both sync.WaitGroup
	both.Go(func() { n.carry(ctx, abort, link, fromCaller, callee) })
	both.Go(func() { n.carry(ctx, abort, link.reverse(), callee, caller) })
	both.Wait()
}

// closeWith resets conn when ctx ends. Before that, the returned function closes it in order.
func closeWith(ctx context.Context, conn *net.TCPConn) func() {
	stop := context.AfterFunc(ctx, func() {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	})
	return func() {
		if stop() {
			_ = conn.Close()
		}
	}
}

// identify names the caller, and returns all that it sends, from the first byte.
// HTTP/2's preface parses as a request without headers.
func identify(caller io.Reader) (name string, all io.Reader) {
	var head bytes.Buffer
	request, err := http.ReadRequest(bufio.NewReader(io.TeeReader(io.LimitReader(caller, maxHeadBytes), &head)))
	name = Clients
	if err == nil && request.Header.Get("Silt-Peer") != "" {
		name = request.Header.Get("Silt-Peer")
	}
	return name, io.MultiReader(&head, caller)
}

// chunk is what one read gave. The end of a connection travels as one too, so it is held and
// delayed like the bytes before it.
type chunk struct {
	data []byte
	err  error
	due  time.Time
}

// carry moves one direction of a connection.
func (n *Network) carry(ctx context.Context, abort func(), link Link, from io.Reader, to *net.TCPConn) {
	chunks := make(chan chunk, chunksInFlight)
	n.running.Go(func() { n.receive(ctx, link, from, chunks) })
	for c := range chunks {
		if wait := time.Until(c.due); wait > 0 && meter.Sleep(ctx, wait) != nil || !n.awaitOpen(ctx, link) {
			break
		}
		if _, err := to.Write(c.data); err != nil {
			// The receiver is gone, and the news of that has to travel back.
			n.awaitOpen(ctx, link.reverse())
			break
		}
		if errors.Is(c.err, io.EOF) && to.CloseWrite() == nil {
			return
		}
	}
	abort()
}

func (n *Network) receive(ctx context.Context, link Link, from io.Reader, chunks chan<- chunk) {
	defer close(chunks)
	buf := make([]byte, chunkBytes)
	for {
		size, err := from.Read(buf)
		fault, _ := n.fault(link)
		select {
		case chunks <- chunk{bytes.Clone(buf[:size]), err, time.Now().Add(fault.Delay)}:
		case <-ctx.Done():
			return
		}
		if err != nil {
			return
		}
	}
}
