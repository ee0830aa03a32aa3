package natspeer

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"

	"github.com/silt/silt/bench/internal/meter"
)

// ReplayModes are the ways to read a stream from its start. None pays for acknowledgements.
//
//	direct  batched direct gets without headers, which need no consumer
//	pull    a pull consumer with its state in memory
var ReplayModes = []string{"direct", "pull"}

// Two requests of this size are in flight, well below the 64 MiB at which the server
// drops a slow reader.
const (
	requestBytes    = 8 << 20
	requestMessages = 4000
)

// Settle waits until every replica has applied all that was acknowledged. A direct get goes to
// any of them, and one that lags would end it early.
func (t *Topic) Settle(ctx context.Context) error {
	const probes = 40 // One replica of three gets none of them once in ten million times.
	for _, s := range t.streams {
		n, err := s.stored(ctx)
		if err != nil {
			return err
		}
		err = meter.Await(ctx, patience, "the replicas of NATS stream "+s.name, func(context.Context) error {
			for range probes {
				last, err := s.conn.Request("$JS.API.DIRECT.GET."+s.name, fmt.Appendf(nil, `{"seq":%d}`, n), time.Second)
				if err != nil {
					return err
				}
				if len(last.Data) == 0 {
					return fmt.Errorf("one lacks message %d", n)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Replay hands every value of a settled topic, each of the given size, to the tally.
func (t *Topic) Replay(ctx context.Context, mode string, size int, tally *meter.Tally) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range t.streams {
		group.Go(func() error {
			if err := s.replay(ctx, t.cluster, mode, int64(max(min(requestMessages, requestBytes/size), 1)), tally); err != nil {
				return fmt.Errorf("replaying NATS stream %s in mode %s: %w", s.name, mode, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (s *stream) replay(ctx context.Context, c *Cluster, mode string, batch int64, tally *meter.Tally) error {
	n, err := s.stored(ctx)
	if err != nil {
		return err
	}
	switch mode {
	case "direct":
		return s.drain(ctx, "$JS.API.DIRECT.GET."+s.name, n, batch, tally, func(from, count int64) []byte {
			return fmt.Appendf(nil, `{"seq":%d,"batch":%d,"no_hdr":true}`, from+1, count)
		})
	case "pull":
		consumer, err := s.js.CreateConsumer(ctx, s.name, jetstream.ConsumerConfig{
			AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: patience,
		})
		if err != nil {
			return err
		}
		// The cluster picks the consumer's server; read from that one.
		info, near := consumer.CachedInfo(), stream{name: s.name}
		if near.conn, _, err = c.connect(info.Cluster.Leader); err != nil {
			return err
		}
		defer near.conn.Close()
		return near.drain(ctx, "$JS.API.CONSUMER.MSG.NEXT."+s.name+"."+info.Name, n, batch, tally, func(_, count int64) []byte {
			return fmt.Appendf(nil, `{"batch":%d}`, count)
		})
	}
	return fmt.Errorf("there is no such mode; use one of %s", strings.Join(ReplayModes, ", "))
}

// drain asks a subject for n messages, a batch at a time and one batch ahead.
func (s *stream) drain(ctx context.Context, subject string, n, batch int64, tally *meter.Tally, request func(from, count int64) []byte) error {
	inbox, messages, err := s.inbox("")
	if err != nil {
		return err
	}
	defer func() { _ = messages.Unsubscribe() }()
	for asked, got := int64(0), int64(0); got < n; {
		for asked < n && asked-got <= batch {
			count := min(batch, n-asked)
			if err := s.conn.PublishRequest(subject, inbox, request(asked, count)); err != nil {
				return err
			}
			asked += count
		}
		message, err := next(ctx, messages)
		if err != nil {
			return fmt.Errorf("after %d messages of %d: %w", got, n, err)
		}
		if len(message.Data) == 0 {
			if message.Header.Get("Status") == "204" { // The end of a batch.
				continue
			}
			return fmt.Errorf("after %d messages of %d the server answered %v", got, n, message.Header)
		}
		if err := tally.Add(message.Data); err != nil {
			return err
		}
		got++
	}
	return nil
}
