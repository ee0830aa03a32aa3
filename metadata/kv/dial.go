package kv

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
)

// Dial returns a Store on an etcd cluster, version 3.4 or later. An endpoint is an http or https
// URL, or host:port. Dial doesn't wait for a connection: the first call does.
func Dial(endpoints []string) (Store, error) {
	if len(endpoints) == 0 {
		return nil, errors.New("no etcd endpoint was given (set --etcd)")
	}
	for _, endpoint := range endpoints {
		if !validEndpoint(endpoint) {
			return nil, fmt.Errorf("etcd endpoint %q is not like http://HOST:PORT (check --etcd)", endpoint)
		}
	}
	name := "etcd at " + strings.Join(endpoints, ",")
	client, err := clientv3.New(clientv3.Config{
		Endpoints: endpoints,
		Logger:    zap.NewNop(),
		// Calls take turns among the endpoints, and a silent one loses its turn when a ping goes
		// unanswered. gRPC pings no more often than this, and etcd hangs up on a client that pings
		// with no call open.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 3 * time.Second,
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			// By default the wait between attempts grows to two minutes.
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: 3 * time.Second,
		})},
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return FromClient(client, name), nil
}

func validEndpoint(endpoint string) bool {
	if !strings.Contains(endpoint, "://") {
		endpoint = "http://" + endpoint
	}
	u, err := url.Parse(endpoint)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") &&
		u.Hostname() != "" && u.Port() != "" && u.User == nil && (u.Path == "" || u.Path == "/")
}
