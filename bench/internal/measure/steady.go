package measure

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/silt/silt/bench/internal/drive"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/client"
)

const (
	// longestLoad ends a steady load that nothing else does.
	longestLoad = time.Hour
	// leadIn is how long a load runs before anything is done to it.
	leadIn = time.Second
)

// steady is a running load at a fixed rate, spread evenly over a topic's partitions by key,
// with a reader on its tail.
type steady struct {
	acks, reads *meter.Gaps
	ends        []atomic.Int64 // Of what is acknowledged, for each partition.
}

// underLoad runs work under a steady load on an empty topic. It then wants the tail reader, and a
// new group, to have got all that was written. Any error that a client sees ends work's context.
func (s *silt) underLoad(ctx context.Context, name string, partitions int, work func(context.Context, *steady) error) (err error) {
	h := s.harness
	load := &steady{meter.NewGaps(partitions), meter.NewGaps(partitions), make([]atomic.Int64, partitions)}
	writer := drive.Writer{
		Client: s.client, Topic: name, Orders: h.Orders, Rate: h.Rate, Keys: drive.KeyForEach(partitions),
		Records: int64(h.Rate*longestLoad.Seconds()) + 1,
		Acked: func(at client.Position, _ time.Duration) {
			load.acks.Event(int(at.Partition))
			load.ends[at.Partition].Store(at.Offset + 1)
		},
	}
	tail := meter.NewTally(h.Orders, writer.Records)

	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer func() {
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
	}()
	writing, stopWriting := context.WithCancel(ctx)
	defer stopWriting()
	written := make(chan int64, 1)
	clients.Go(func() {
		n, err := writer.Write(ctx, writing)
		if err != nil {
			fail(err)
		}
		written <- n
	})
	clients.Go(func() { fail(load.follow(ctx, s.client, name, tail)) })

	if err := load.flows(ctx, leadIn); err != nil {
		return err
	}
	load.reset()
	if err := work(ctx, load); err != nil {
		return err
	}
	stopWriting()
	n := <-written
	err = meter.Await(ctx, rig.Patience, "the tail reader", func(context.Context) error {
		if tail.Count() != n {
			return fmt.Errorf("it has %d of %d records", tail.Count(), n)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return drive.ReadBack(ctx, s.client, name, "check", meter.NewTally(h.Orders, n))
}

// follow reads the tail until there is an error, which may be the context's.
func (l *steady) follow(ctx context.Context, c *client.Client, name string, tally *meter.Tally) error {
	for records, err := range c.ReadBatches(ctx, name) {
		if err == nil {
			err = drive.Check(records, tally)
		}
		if err != nil {
			return fmt.Errorf("following topic %q: %w", name, err)
		}
		for i := range records {
			l.reads.Event(int(records[i].Partition))
		}
	}
	return fmt.Errorf("the reader of topic %q stopped following", name)
}

func (l *steady) reset() {
	l.acks.Reset()
	l.reads.Reset()
}

// flows lets the load run for d, and then until each partition has had one more ack and read,
// so that no gap is cut short.
func (l *steady) flows(ctx context.Context, d time.Duration) error {
	return flows(ctx, d, l.acks, l.reads)
}

func flows(ctx context.Context, d time.Duration, all ...*meter.Gaps) error {
	if err := meter.Sleep(ctx, d); err != nil {
		return err
	}
	since := time.Now()
	return meter.Await(ctx, rig.Patience, "the load to flow", func(context.Context) error {
		for _, gaps := range all {
			if !gaps.AllSince(since) {
				return errors.New("a partition is silent")
			}
		}
		return nil
	})
}
