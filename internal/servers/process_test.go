package servers

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// The test binary is also the child. It connects to its test once it is set up, and that
// connection closes when it dies.
func TestMain(m *testing.M) {
	role := os.Getenv("CHILD_ROLE")
	if role == "" {
		os.Exit(m.Run())
	}
	if role == "parent" {
		if _, err := Start(os.DevNull, []string{"CHILD_ROLE=deaf"}, os.Args[0]); err != nil {
			panic(err)
		}
		time.Sleep(time.Minute)
		return
	}
	terms := make(chan os.Signal, 1)
	signal.Notify(terms, syscall.SIGTERM)
	fmt.Println("I am", role)
	conn, err := net.Dial("tcp", os.Getenv("CHILD_REPORT"))
	if err != nil {
		panic(err)
	}
	if role == "deaf" {
		_, _ = io.Copy(io.Discard, conn)
		return
	}
	<-terms
	_ = conn.Close()
	if role == "failing" {
		os.Exit(3)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func requireMention(t *testing.T, err error, word string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), word) {
		t.Fatalf("got %v, want an error that mentions %q", err, word)
	}
}

func startChild(t *testing.T, role string) (*Process, net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	env := []string{"CHILD_ROLE=" + role, "CHILD_REPORT=" + listener.Addr().String()}
	p, err := Start(filepath.Join(t.TempDir(), "logs", "child.log"), env, os.Args[0])
	must(t, err)
	t.Cleanup(p.Kill)
	conn, err := listener.Accept()
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return p, conn
}

func TestStopReportsHowTheProcessEnded(t *testing.T) {
	p, _ := startChild(t, "polite")
	p.Signal(syscall.SIGSTOP)
	must(t, p.Stop(time.Minute))

	p, _ = startChild(t, "failing")
	var exit *exec.ExitError
	if err := p.Stop(time.Minute); !errors.As(err, &exit) || exit.ExitCode() != 3 {
		t.Fatalf("got %v, want exit status 3", err)
	}
	requireMention(t, p.AwaitHTTP(t.Context(), "http://"+freeAddr(t)), "I am failing")

	p, _ = startChild(t, "deaf")
	requireMention(t, p.Stop(10*time.Millisecond), "was killed")
	requireMention(t, p.Wait(), "signal: killed")
}

func TestMissingProgramIsNamed(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := StartEtcd(t.Context(), t.TempDir())
	requireMention(t, err, "etcd is needed")
	_, err = StartMinIO(t.Context(), t.TempDir())
	requireMention(t, err, "minio is needed")
}

func freeAddr(t *testing.T) string {
	addr, err := FreeAddr()
	must(t, err)
	return addr
}

func TestFreeAddrIsUsableNotEphemeralAndClaimed(t *testing.T) {
	first, last := ephemeralPorts()
	for range 20 {
		addr := freeAddr(t)
		if port := int(netip.MustParseAddrPort(addr).Port()); first <= port && port <= last {
			t.Fatalf("%s is ephemeral", addr)
		}
		listener, err := net.Listen("tcp", addr)
		must(t, err)
		must(t, listener.Close())
		if claim(addr) == nil {
			t.Fatalf("%s could be handed out again", addr)
		}
	}
}
