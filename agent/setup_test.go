package agent

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/internal/servers"
)

// contents returns the files under some folders, apart from locks.
func contents(t *testing.T, dirs ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, dir := range dirs {
		check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() || strings.Contains(strings.ToLower(entry.Name()), "lock") {
				return err
			}
			data, err := os.ReadFile(path)
			files[path] = string(data)
			return err
		}))
	}
	return files
}

func refuseToStart(ctx context.Context, t *testing.T, cfg Config, words ...string) {
	t.Helper()
	a, err := Start(ctx, cfg)
	if err == nil {
		a.fail(context.Canceled)
	}
	mentions(t, err, words...)
}

func TestBadSetUpBesideARunningAgent(t *testing.T) {
	t.Parallel()
	s := newShared(t)
	n := start(t, s.config(t, "a", 1))
	n.create("orders", 1)
	n.produce("orders", 0, "before")
	other := start(t, alone(t))

	for name, c := range map[string]struct {
		change func(*Config)
		words  []string
	}{
		"data folder in use":       {func(c *Config) { c.DataDir = n.cfg.DataDir }, []string{"in use", n.cfg.DataDir}},
		"name in use":              {func(c *Config) { c.Name = "a" }, []string{"already named a", n.Addr()}},
		"port in use":              {func(c *Config) { c.Listen = n.Addr() }, []string{n.Addr(), "--listen"}},
		"empty bucket":             {func(c *Config) { c.Bucket = t.TempDir() }, []string{"wrong bucket", s.bucket}},
		"another cluster's bucket": {func(c *Config) { c.Bucket = filepath.Join(other.cfg.DataDir, "bucket") }, []string{"wrong bucket", "belongs to cluster"}},
		"other replicas":           {func(c *Config) { c.Replicas = 3 }, []string{"--replicas 1, not 3"}},
		"etcd without the cluster": {func(c *Config) { c.EtcdPrefix = "/silt2" }, []string{"etcd holds no cluster"}},
		"malformed etcd endpoint":  {func(c *Config) { c.Etcd = []string{"ftp://127.0.0.1"} }, []string{"--etcd"}},
		"a copy of a data folder": {func(c *Config) {
			state, err := os.ReadFile(filepath.Join(n.cfg.DataDir, "journal", "disk.state"))
			check(t, err)
			check(t, os.Mkdir(filepath.Join(c.DataDir, "journal"), 0o700))
			check(t, os.WriteFile(filepath.Join(c.DataDir, "journal", "disk.state"), state, 0o600))
		}, []string{"a copy of this data folder"}},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := s.config(t, "b", 1)
			c.change(&cfg)
			refuseToStart(t.Context(), t, cfg, c.words...)
		})
	}

	n.awaitHealthy()
	equal(t, len(must(n, n.cluster.Status, `{}`).GetAgents()), 1)
	n.produce("orders", 0, "after")
	equal(t, n.values("orders"), "map[0:[before after]]")
}

func TestAWrongEtcdChangesNothing(t *testing.T) {
	t.Parallel()
	s, foreign := newShared(t), newShared(t)
	cfg := s.config(t, "a", 1)
	n := start(t, cfg)
	n.create("orders", 1)
	n.produce("orders", 0, "flushed")
	n.flush()
	n.produce("orders", 0, "unflushed")
	id := must(n, n.cluster.Status, `{}`).GetClusterId()
	n.fail(context.Canceled)
	before := contents(t, cfg.DataDir, cfg.Bucket)

	wrong := cfg
	wrong.Etcd = []string{foreign.etcd}
	refuseToStart(t.Context(), t, wrong, "data folder belongs to cluster "+id, "etcd holds no cluster")
	stranger := start(t, foreign.config(t, "z", 1))
	foreignID := must(stranger, stranger.cluster.Status, `{}`).GetClusterId()
	refuseToStart(t.Context(), t, wrong, id, foreignID)
	wrong.Bucket = foreign.bucket
	refuseToStart(t.Context(), t, wrong, id, foreignID)

	nobody, err := servers.FreeAddr()
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	wrong.Etcd = []string{nobody}
	refuseToStart(ctx, t, wrong, nobody, "--etcd")

	equal(t, contents(t, cfg.DataDir, cfg.Bucket), before)
	equal(t, start(t, cfg).values("orders"), "map[0:[flushed unflushed]]")
}

func TestACleanStopNeedsNoDisk(t *testing.T) {
	t.Parallel()
	s := newShared(t)
	n := start(t, s.config(t, "a", 1))
	n.create("orders", 1)
	const request = `{"topic":"orders","partition":0,"producerId":9,"records":[{"value":"b25l"}]}`
	must(n, n.log.Produce, request)
	check(t, n.Stop(n.ctx()))
	check(t, n.Stop(n.ctx()))

	blank := start(t, s.config(t, "b", 1))
	equal(t, places(must(blank, blank.log.Produce, request).GetPositions()), "[0:0]")
	blank.produce("orders", 0, "two")
	equal(t, blank.values("orders"), "map[0:[one two]]")
}
