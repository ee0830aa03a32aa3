package proxy

import (
	"net"
	"net/http"
	"net/http/httputil"
	"sync/atomic"
	"time"
)

// Counter is an HTTP proxy that counts requests of one kind.
type Counter struct {
	// Addr is where it listens.
	Addr string

	count     atomic.Int64
	server    *http.Server
	transport *http.Transport
}

// Count starts a proxy to target that counts the requests that match.
func Count(target string, matches func(*http.Request) bool) (*Counter, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	c := &Counter{
		Addr:      listener.Addr().String(),
		transport: &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true},
	}
	forward := &httputil.ReverseProxy{
		Transport: c.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			// The Host header stays, because S3 signatures cover it.
			r.Out.URL.Scheme, r.Out.URL.Host = "http", target
			if matches(r.In) {
				c.count.Add(1)
			}
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			http.Error(w, err.Error(), http.StatusBadGateway)
		},
	}
	c.server = &http.Server{Handler: forward, ReadHeaderTimeout: time.Minute}
	go func() { _ = c.server.Serve(listener) }()
	return c, nil
}

// Requests is the count so far.
func (c *Counter) Requests() int64 { return c.count.Load() }

// Close ends the proxy and its connections.
func (c *Counter) Close() {
	_ = c.server.Close()
	c.transport.CloseIdleConnections()
}
