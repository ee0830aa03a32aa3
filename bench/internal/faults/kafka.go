package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/silt/silt/bench/internal/drive"
	"github.com/silt/silt/bench/internal/history"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/client"
)

// hasty makes a client give up on a request well within a fault, and repeat it at another broker
// while the first try may still be on its way.
var hasty = []kgo.Opt{
	kgo.RequestTimeoutOverhead(time.Second), kgo.ProduceRequestTimeout(time.Second), kgo.FetchMaxWait(time.Second),
	kgo.MetadataMinAge(250 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
}

// kafkaProducers are idempotent, and retry for ever. Their numbers follow those of the others.
var kafkaProducers = [][]kgo.Opt{nil, hasty}

// dialKafka returns a client that drops everything once the context ends, as if it had been killed.
func (cs *clients) dialKafka(ctx context.Context, name string, options ...kgo.Opt) (*kgo.Client, error) {
	prefix := func() string { return time.Now().Format("15:04:05.000000 ") + name + " " }
	return kgo.NewClient(append([]kgo.Opt{
		kgo.WithContext(ctx), kgo.SeedBrokers(cs.cluster.Brokers()...), kgo.ClientID(name),
		kgo.WithLogger(kgo.BasicLogger(cs.kafkaLog, kgo.LogLevelInfo, prefix)),
		// An agent that is killed at a connection's first request would otherwise be taken for one that wants SASL.
		kgo.AlwaysRetryEOF(),
		// By default a client gets over a sequence or an offset that the broker doesn't know, which would hide a loss.
		kgo.StopProducerOnDataLossDetected(), kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	}, options...)...)
}

func (cs *clients) startKafkaProducers(ctx, writing context.Context, perSecond float64) {
	for i, options := range kafkaProducers {
		number := int32(len(producers) + i)
		cs.writing.Go(func() {
			if err := cs.produceByKafka(ctx, writing, number, perSecond, options); err != nil {
				cs.fail(err)
			}
		})
	}
}

// produceByKafka writes until stop ends, and then waits for every ack.
func (cs *clients) produceByKafka(ctx, stop context.Context, number int32, perSecond float64, options []kgo.Opt) error {
	c, err := cs.dialKafka(ctx, fmt.Sprint("producer-", number), options...)
	if err != nil {
		return err
	}
	defer c.Close()
	keys := drive.KeyForEach(partitions)
	for i := range meter.Pace(stop, perSecond) {
		id := cs.history.Send(number)
		c.Produce(ctx, &kgo.Record{Topic: topic, Key: keys[i%partitions], Value: cs.order(id)}, func(r *kgo.Record, err error) {
			if err != nil {
				cs.fail(fmt.Errorf("writing %v by Kafka's protocol: %w", id, err))
				return
			}
			cs.history.Ack(id, history.Position{Partition: r.Partition, Offset: r.Offset})
			cs.kafkaAcks.Event(int(r.Partition))
		})
	}
	return c.Flush(ctx)
}

// poll shows a witness the next records, and returns them. Faults may cost a member its place in
// its group, but explain no other error.
func (w *workload) poll(ctx context.Context, c *kgo.Client, reader witness) ([]*kgo.Record, error) {
	fetches := c.PollFetches(ctx)
	for _, failure := range fetches.Errors() {
		if _, expelled := errors.AsType[*kgo.ErrGroupSession](failure.Err); !expelled {
			return nil, fmt.Errorf("fetching partition %d: %w", failure.Partition, failure.Err)
		}
	}
	records := fetches.Records()
	for _, r := range records {
		w.saw(reader, []client.Record{{Partition: r.Partition, Offset: r.Offset, Value: r.Value}})
	}
	return records, nil
}

// readAllByKafka reads the topic with a new client, up to its last acknowledged record.
func (cs *clients) readAllByKafka(ctx context.Context, name string) error {
	c, err := cs.dialKafka(ctx, "reader", slices.Concat(hasty, []kgo.Opt{kgo.ConsumeTopics(topic)})...)
	if err != nil {
		return err
	}
	defer c.Close()
	for reader := cs.history.Reader(name); reader.Behind() != nil; {
		waiting, cancel := context.WithTimeout(ctx, rig.Patience)
		_, err := cs.poll(waiting, c, reader)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}
