package proxy

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

const (
	peerHello   = "GET /silt.peer HTTP/1.1\r\nHost: a\r\nUpgrade: silt\r\nSilt-Peer: b\r\n\r\n"
	clientHello = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
)

// echoAgent returns the address of a proxy before an echo server named "a".
func echoAgent(t *testing.T) (*Network, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.Copy(conn, conn)
				_ = conn.Close()
			}()
		}
	}()
	network := NewNetwork()
	t.Cleanup(network.Close)
	addr, err := network.Listen(Link{Anyone, "a"}, listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	return network, addr
}

func dial(t *testing.T, addr string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// exchange sends one text and expects another.
func exchange(conn net.Conn, send, want string, patience time.Duration) error {
	if _, err := io.WriteString(conn, send); err != nil {
		return err
	}
	if err := conn.SetReadDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	got := make([]byte, len(want))
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if string(got) != want {
		return errors.New("got " + string(got))
	}
	return nil
}

func requireEcho(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	if err := exchange(conn, text, text, time.Minute); err != nil {
		t.Fatal(err)
	}
}

func TestRefusalResetsOnlyTheNamedCaller(t *testing.T) {
	network, addr := echoAgent(t)
	peer, client := dial(t, addr), dial(t, addr)
	requireEcho(t, peer, peerHello)
	requireEcho(t, client, clientHello)

	network.Set(Fault{Refuse: true}, Link{"b", "a"})
	for _, conn := range []net.Conn{peer, dial(t, addr)} {
		if err := exchange(conn, peerHello, peerHello, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("got %v, want a reset", err)
		}
	}
	requireEcho(t, client, "still here")

	network.Heal()
	requireEcho(t, dial(t, addr), peerHello)
}

func TestABlackHoleHoldsBytesUntilItHeals(t *testing.T) {
	for _, link := range []Link{{Anyone, "a"}, {"a", Clients}} {
		network, addr := echoAgent(t)
		conn := dial(t, addr)
		network.Set(Fault{BlackHole: true}, link)
		if err := exchange(conn, clientHello, clientHello, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("%v: got %v, want silence", link, err)
		}
		network.Heal()
		if err := exchange(conn, "", clientHello, time.Minute); err != nil {
			t.Fatalf("%v: %v", link, err)
		}
	}
}

func TestDelayAppliesEachWayAndTheEndArrives(t *testing.T) {
	network, addr := echoAgent(t)
	network.Set(Fault{Delay: 20 * time.Millisecond}, Between("a", "b")...)
	conn, start := dial(t, addr), time.Now()
	requireEcho(t, conn, peerHello)
	if took := time.Since(start); took < 40*time.Millisecond {
		t.Errorf("there and back in %v", took)
	}
	if err := conn.(*net.TCPConn).CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, want the end", err)
	}
}

func TestCounterCountsMatchesAndKeepsTheHost(t *testing.T) {
	hosts := make(chan string, 3)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { hosts <- r.Host }))
	defer server.Close()
	counter, err := Count(server.Listener.Addr().String(), func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, ".pack") })
	if err != nil {
		t.Fatal(err)
	}
	defer counter.Close()
	for _, path := range []string{"/1.pack", "/marker", "/2.pack"} {
		response, err := http.Head("http://" + counter.Addr + path)
		if err != nil || response.StatusCode != http.StatusOK {
			t.Fatal(response, err)
		}
		if host := <-hosts; host != counter.Addr {
			t.Errorf("the server saw host %q", host)
		}
	}
	if got := counter.Requests(); got != 2 {
		t.Errorf("counted %d, want 2", got)
	}
}
