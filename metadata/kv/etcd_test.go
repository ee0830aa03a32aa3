package kv_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/metadata/kv/embedded"
)

func embed(t *testing.T, dir string, serve bool) *embedded.Embedded {
	t.Helper()
	e, err := embedded.Start(t.Context(), dir, serve)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = e.Close() })
	return e
}

func dial(t *testing.T, endpoints ...string) kv.Store {
	t.Helper()
	s, err := kv.Dial(endpoints)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func TestEmbedded(t *testing.T) {
	t.Parallel()
	runContract(t, embed(t, t.TempDir(), false).Store())
}

func TestDialed(t *testing.T) {
	t.Parallel()
	runContract(t, dial(t, embed(t, t.TempDir(), true).URL()))
}

func TestEmbeddedRestartsFromItsFolder(t *testing.T) {
	dir := t.TempDir()
	first := embed(t, dir, false)
	c := newClient(t, first.Store())
	c.equal(first.URL(), "")
	c.must(c.Close())
	revision := c.write(put("a", "1"))
	w := c.watch("", 0)
	<-w.events

	_, err := embedded.Start(t.Context(), dir, false)
	requireMention(t, err, dir, "in use")

	c.must(first.Close())
	requireMention(t, <-w.ended, "closed")
	_, err = c.Get(c.ctx, "a")
	requireMention(t, err, "closed")

	c = newClient(t, dial(t, embed(t, dir, true).URL()))
	c.equal(c.get("a"), wasPut("a", "1", revision).Pair)
}

func TestSilentEtcdIsNamed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	c := newClient(t, dial(t, listener.Addr().String()))
	ctx, cancel := context.WithTimeout(c.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = c.Get(ctx, "a")
	c.is(err, context.DeadlineExceeded)
	requireMention(t, err, "etcd at "+listener.Addr().String())
	c.is(c.Watch(ctx, "", 0, nil), context.DeadlineExceeded)
}

func TestDialRefusesBadEndpoints(t *testing.T) {
	for _, endpoints := range [][]string{nil, {""}, {"localhost"}, {"ftp://127.0.0.1:1"}, {"127.0.0.1:1", "http://127.0.0.1:1/v3"}} {
		_, err := kv.Dial(endpoints)
		requireMention(t, err, "--etcd")
	}
}

func requireMention(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("got %v, want an error that mentions %q", err, word)
		}
	}
}

func BenchmarkEmbeddedStart(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		e, err := embedded.Start(b.Context(), dir, false)
		if err != nil {
			b.Fatal(err)
		}
		b.StopTimer()
		_ = e.Close()
		b.StartTimer()
	}
}
