package simnet

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

const bufferBytes = 1000

// pair is hosts a and b, with a connection that a dialled.
type pair struct {
	*Network
	a, b     *Host
	atA, atB net.Conn
}

func newPair(t *testing.T, seed uint64) pair {
	n := New(seed)
	n.SetBuffer(bufferBytes)
	p := pair{Network: n, a: n.Host("a"), b: n.Host("b")}
	listener := p.b.Listen()
	var err error
	p.atA, err = p.a.Dial(t.Context(), "b")
	want(t, err, nil)
	p.atB, err = listener.Accept()
	want(t, err, nil)
	return p
}

func simulate(t *testing.T, story func(*testing.T, pair)) {
	synctest.Test(t, func(t *testing.T) { story(t, newPair(t, 1)) })
}

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func write(c net.Conn, text string) error {
	_, err := io.WriteString(c, text)
	return err
}

// wantRead reads for up to a minute. An end of nil stands for io.EOF.
func wantRead(t *testing.T, c net.Conn, text string, end error) {
	t.Helper()
	_ = c.SetReadDeadline(time.Now().Add(time.Minute))
	got, err := io.ReadAll(c)
	if string(got) != text || !errors.Is(err, end) {
		t.Fatalf("read %.40q (%d bytes) and %v, want %.40q (%d) and %v", got, len(got), err, text, len(text), end)
	}
}

func dial(h *Host, addr string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_, err := h.Dial(ctx, addr)
	return err
}

// blocked starts a call and checks that it waits.
func blocked(t *testing.T, call func() error) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- call() }()
	synctest.Wait()
	if len(done) > 0 {
		t.Fatalf("the call returned %v, want it to wait", <-done)
	}
	return done
}

func TestCloseFollowsTheBytes(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		p.SetDelay(time.Second)
		want(t, errors.Join(write(p.atA, "one"), write(p.atA, "two"), p.atA.Close()), nil)
		wantRead(t, p.atB, "onetwo", nil)
		want(t, write(p.atB, "x"), syscall.EPIPE)
		wantRead(t, p.atA, "", net.ErrClosed)
		want(t, p.atB.Close(), nil)
		if len(p.conns) != 0 {
			t.Fatal("the network keeps a closed connection")
		}
	})
}

func TestWritersBlockAndDoNotInterleave(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		xs, ys := strings.Repeat("x", 3*bufferBytes), strings.Repeat("y", 3*bufferBytes)
		first := blocked(t, func() error { return write(p.atA, xs) })
		second := blocked(t, func() error { return write(p.atA, ys) })
		wantRead(t, p.atB, xs+ys, os.ErrDeadlineExceeded)
		want(t, errors.Join(<-first, <-second), nil)
	})
}

func TestDeadlinesReachCallsThatAlreadyWait(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		reading := blocked(t, func() error { _, err := p.atA.Read(make([]byte, 1)); return err })
		writing := blocked(t, func() error { _, err := p.atA.Write(make([]byte, bufferBytes+1)); return err })
		deadline := time.Now().Add(time.Second)
		want(t, p.atA.SetDeadline(deadline), nil)
		for _, err := range []error{<-reading, <-writing} {
			if !os.IsTimeout(err) || !time.Now().Equal(deadline) {
				t.Fatalf("got %v, %v after the deadline", err, time.Since(deadline))
			}
		}
	})
}

func TestCutHoldsOneDirection(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		want(t, write(p.atA, "before"), nil)
		p.Cut("a", "b")
		want(t, errors.Join(write(p.atA, "held"), write(p.atB, "back")), nil)
		wantRead(t, p.atA, "back", os.ErrDeadlineExceeded)
		want(t, p.atA.Close(), nil)
		wantRead(t, p.atB, "before", os.ErrDeadlineExceeded)
		want(t, dial(p.b, "a"), context.DeadlineExceeded)
		dialling := blocked(t, func() error { return dial(p.a, "b") })
		p.Heal("a", "b")
		want(t, <-dialling, nil)
		wantRead(t, p.atB, "held", nil)
	})
}

func TestBreakLosesBytesInFlight(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		p.Cut("a", "b")
		writing := blocked(t, func() error { _, err := p.atA.Write(make([]byte, bufferBytes+1)); return err })
		p.Break("b", "a")
		want(t, <-writing, syscall.ECONNRESET)
		p.HealAll()
		wantRead(t, p.atB, "", syscall.ECONNRESET)
		want(t, dial(p.a, "b"), nil)
	})
}

func TestKillResetsAndRefuses(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		accepting := blocked(t, func() error { _, err := p.b.Listen().Accept(); return err })
		want(t, write(p.atB, "last"), nil)
		p.b.Kill()
		want(t, <-accepting, net.ErrClosed)
		wantRead(t, p.atA, "last", syscall.ECONNRESET)
		want(t, write(p.atB, "x"), net.ErrClosed)
		want(t, dial(p.b, "a"), net.ErrClosed)
		p.b.Listen()
		want(t, dial(p.a, "b"), syscall.ECONNREFUSED)
		want(t, dial(p.a, "nobody"), syscall.ECONNREFUSED)

		p.Host("b").Listen()
		p.b.Vanish() // the old incarnation has no hold on the new one
		want(t, dial(p.a, "b"), nil)
	})
}

func TestVanishIsSilentUntilANewIncarnation(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		p.SetDelay(time.Second)
		want(t, write(p.atB, "lost"), nil)
		p.b.Vanish()
		want(t, p.atB.Close(), net.ErrClosed)
		want(t, write(p.atA, "unheard"), nil)
		wantRead(t, p.atA, "", os.ErrDeadlineExceeded)
		want(t, dial(p.a, "b"), context.DeadlineExceeded)
		p.Host("b")
		wantRead(t, p.atA, "", syscall.ECONNRESET)
	})
}

func TestBacklogIsBoundedAndResetOnClose(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		unaccepted, err := p.a.Dial(t.Context(), "b")
		want(t, err, nil)
		for range backlog - 1 {
			want(t, dial(p.a, "b"), nil)
		}
		dialling := blocked(t, func() error { return dial(p.a, "b") })
		want(t, p.b.Listen().Close(), nil)
		want(t, <-dialling, syscall.ECONNREFUSED)
		wantRead(t, unaccepted, "", syscall.ECONNRESET)
	})
}

func TestDelaysFollowTheSeedAndKeepOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		arrivals := func(seed uint64) (times []time.Duration) {
			p, start := newPair(t, seed), time.Now()
			p.SetDelay(time.Second)
			for i := range byte(50) {
				want(t, write(p.atA, string([]byte{i})), nil)
			}
			for i := range byte(50) {
				var got [1]byte
				if _, err := p.atB.Read(got[:]); err != nil || got[0] != i || time.Since(start) > time.Second {
					t.Fatalf("seed %d: byte %d was %d after %v: %v", seed, i, got[0], time.Since(start), err)
				}
				times = append(times, time.Since(start))
			}
			return times
		}
		if first := arrivals(1); !slices.Equal(first, arrivals(1)) || slices.Equal(first, arrivals(2)) {
			t.Fatal("the delays are not a function of the seed")
		}
	})
}

func TestCarriesHTTP2(t *testing.T) {
	simulate(t, func(t *testing.T, p pair) {
		p.SetDelay(time.Millisecond)
		p.SetBuffer(defaultBufferBytes)
		var protocols http.Protocols
		protocols.SetUnencryptedHTTP2(true)
		echo := func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }
		server := http.Server{Protocols: &protocols, Handler: http.HandlerFunc(echo)}
		listener := p.b.Listen()
		go func() { _ = server.Serve(listener) }()
		client := http.Client{Transport: &http.Transport{
			Protocols:   &protocols,
			DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return p.a.Dial(ctx, addr) },
		}}
		sent := strings.Repeat("silt", defaultBufferBytes/2)
		reply, err := client.Post("http://b/", "text/plain", strings.NewReader(sent))
		want(t, err, nil)
		if got, err := io.ReadAll(reply.Body); err != nil || string(got) != sent {
			t.Fatalf("got %d of %d bytes back: %v", len(got), len(sent), err)
		}
		want(t, errors.Join(reply.Body.Close(), server.Close()), nil)
		p.a.Kill()
	})
}
