package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/silt/silt/bench/internal/history"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/client"
)

// clients runs a workload: every producer, two readers on the tail, one that trails it, two groups and a queue,
// and Kafka's producers and groups.
type clients struct {
	*workload
	cluster *rig.Cluster
	// fail ends the whole run.
	fail context.CancelCauseFunc
	// kafkaLog takes what Kafka's clients log.
	kafkaLog io.Writer

	dialled                  []*client.Client
	readers                  []*history.Reader
	kafkaGroups              []*kafkaGroup
	jobs                     *history.Queue
	writing, reading         sync.WaitGroup
	stopWriting, stopReading context.CancelFunc
}

// start creates the topic and starts the clients. Call stop even if it fails.
func (cs *clients) start(ctx context.Context, perSecond float64) error {
	var writing, reading context.Context
	writing, cs.stopWriting = context.WithCancel(ctx)
	reading, cs.stopReading = context.WithCancel(ctx)

	admin, err := cs.dial(ctx)
	if err != nil {
		return err
	}
	if _, err := admin.CreateTopic(ctx, topic, client.TopicSettings{Partitions: partitions}); err != nil {
		return err
	}
	each := perSecond / float64(len(producers)+len(kafkaProducers))
	for number, p := range producers {
		c, err := cs.dial(ctx, client.Compression(p.codec), client.DeliveryTimeout(cmp.Or(p.timeout, clientPatience)))
		if err != nil {
			return err
		}
		cs.writing.Go(func() {
			if err := cs.produce(ctx, writing, c, int32(number), each); err != nil {
				cs.fail(err)
			}
		})
	}
	tail := func(ctx context.Context, c *client.Client, r *history.Reader) error { return cs.read(ctx, c, r) }
	trail := func(ctx context.Context, c *client.Client, r *history.Reader) error {
		return cs.trail(ctx, writing, c, r)
	}
	for name, read := range map[string]func(context.Context, *client.Client, *history.Reader) error{
		"tail reader 1": tail, "tail reader 2": tail, "the trailing reader": trail, "the group": cs.consume,
	} {
		c, err := cs.dial(ctx, client.DeliveryTimeout(clientPatience))
		if err != nil {
			return err
		}
		reader := cs.history.Reader(name)
		cs.readers = append(cs.readers, reader)
		cs.reading.Go(func() {
			if err := read(reading, c, reader); reading.Err() == nil {
				cs.fail(fmt.Errorf("%s stopped: %v", name, err))
			}
		})
	}
	cs.startKafkaProducers(reading, writing, each)
	cs.startKafkaGroups(reading)
	return cs.startNamed(ctx, reading, admin)
}

func (cs *clients) dial(ctx context.Context, options ...client.DialOption) (*client.Client, error) {
	c, err := cs.cluster.Dial(ctx, options...)
	if err == nil {
		cs.dialled = append(cs.dialled, c)
	}
	return c, err
}

// awaitFlow waits for a new ack on every partition, by each protocol.
func (cs *clients) awaitFlow(ctx context.Context) error {
	since := time.Now()
	return meter.Await(ctx, rig.Patience, "an ack on every partition", func(context.Context) error {
		if !cs.acks.AllSince(since) || !cs.kafkaAcks.AllSince(since) {
			return fmt.Errorf("%w: the longest silences are %v, and by Kafka's protocol %v", history.ErrNoProgress, cs.acks.Longest(), cs.kafkaAcks.Longest())
		}
		return nil
	})
}

// finish stops the producers, and then the readers once they have every ack.
func (cs *clients) finish(ctx context.Context) error {
	stuck := time.AfterFunc(rig.Patience, func() { cs.fail(errors.New("a write got no answer from a healthy cluster")) })
	cs.stopWriting()
	cs.writing.Wait()
	stuck.Stop()
	err := meter.Await(ctx, rig.Patience, "the readers", func(context.Context) error {
		for _, reader := range cs.readers {
			if err := reader.Behind(); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		err = cs.awaitDrained(ctx)
	}
	cs.stop()
	return err
}

// readAll reads the whole topic with a new client.
func (cs *clients) readAll(ctx context.Context, name string) error {
	c, err := cs.dial(ctx)
	if err == nil {
		err = cs.read(ctx, c, cs.history.Reader(name), client.UntilEnd())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// stop ends every client at once. It may be called again.
func (cs *clients) stop() {
	cs.stopWriting()
	cs.stopReading()
	for _, c := range cs.dialled {
		_ = c.Close() // The history has every write's outcome.
	}
	cs.dialled = nil
	cs.writing.Wait()
	cs.reading.Wait()
}
