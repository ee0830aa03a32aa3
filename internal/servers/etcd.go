package servers

import (
	"context"
	"path/filepath"
)

// Etcd is an etcd process with one member. End it with Kill: etcd answers SIGTERM by dying of
// that signal, which Stop reports as an error.
type Etcd struct {
	*Process
	Addr string // host:port
	URL  string // http://host:port

	dir  string
	args []string
}

// StartEtcd starts etcd with its data and log in dir, and waits until it serves. ctx bounds only
// the wait.
func StartEtcd(ctx context.Context, dir string, extraArgs ...string) (*Etcd, error) {
	addr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	peerAddr, err := FreeAddr()
	if err != nil {
		return nil, err
	}
	e := &Etcd{Addr: addr, URL: "http://" + addr, dir: dir}
	peerURL := "http://" + peerAddr
	e.args = append([]string{
		"--name", "silt", "--data-dir", filepath.Join(dir, "data"),
		"--listen-client-urls", e.URL, "--advertise-client-urls", e.URL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
		"--initial-cluster", "silt=" + peerURL,
		// A lone member has nobody to wait for before it elects itself.
		"--heartbeat-interval", "20", "--election-timeout", "200",
	}, extraArgs...)
	if err := e.Restart(ctx); err != nil {
		return nil, err
	}
	return e, nil
}

// Restart kills etcd if it runs, and starts it on the same address and data. It replaces e.Process.
func (e *Etcd) Restart(ctx context.Context) error {
	if e.Process != nil {
		e.Kill()
	}
	p, err := start(filepath.Join(e.dir, "etcd.log"), environWithout("ETCD_"), "etcd", e.args...)
	if err != nil {
		return err
	}
	e.Process = p
	// etcd answers only once it has joined its cluster. /health would also fail during an alarm.
	return p.AwaitHTTP(ctx, e.URL+"/version")
}
