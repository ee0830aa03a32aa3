package archive

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/silt/silt/client"
	"github.com/silt/silt/client/internal/selection"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/read"
)

// Read yields a topic's records up to the end of the snapshot, those of each partition in order.
// They are the caller's to keep. When a partition can't be read, the others go on, and the error
// ends the sequence.
func (b *Bucket) Read(ctx context.Context, topic string, options ...client.ReadOption) iter.Seq2[client.Record, error] {
	return func(yield func(client.Record, error) bool) {
		for records, err := range b.ReadBatches(ctx, topic, options...) {
			if err != nil {
				yield(client.Record{}, err)
			}
			for _, record := range records {
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}

// ReadBatches is Read for many records at a time. A slice is never empty, and is of one partition.
func (b *Bucket) ReadBatches(ctx context.Context, topic string, options ...client.ReadOption) iter.Seq2[[]client.Record, error] {
	return func(yield func([]client.Record, error) bool) {
		o := selection.Gather(options)
		t, partitions, err := b.selected(topic, &o)
		if err != nil {
			yield(nil, err)
			return
		}
		var failures selection.Failures
		for d := range b.scan(ctx, t, partitions, &o) {
			if d.err != nil {
				if failures.Add(d.err); o.OnFailure != nil {
					o.OnFailure(d.err)
				}
			} else if len(d.records) > 0 && !yield(d.records, nil) {
				return
			}
		}
		if err := failures.JoinedWith(context.Cause(ctx)); err != nil {
			yield(nil, err)
		}
	}
}

// ReadThrough yields what c.ReadBatches would, with nothing skipped or repeated, but takes all
// that it can from the bucket. The cluster serves what is newer than the snapshot, the tail, and
// whatever can't be read from the bucket.
func (b *Bucket) ReadThrough(ctx context.Context, c *client.Client, topic string, options ...client.ReadOption) iter.Seq2[[]client.Record, error] {
	return func(yield func([]client.Record, error) bool) {
		o := selection.Gather(options)
		live, err := c.Topic(ctx, topic)
		if err == nil {
			err = public(o.Check(topic, live.Partitions))
		}
		var starts []client.Position
		if err == nil {
			starts, err = c.Seek(ctx, live, client.Partitions(o.Partitions...))
		}
		if err != nil {
			yield(nil, err)
			return
		}
		reached := map[int32]int64{}
		maps.Copy(reached, o.From.Offsets)
		if t, err := b.topic(topic); err == nil && t.GetId() == live.ID {
			t.liveStarts = map[int32]int64{}
			for _, start := range starts {
				t.liveStarts[start.Partition] = start.Offset
			}
			partitions := slices.DeleteFunc(o.Selected(live.Partitions), func(p int32) bool { return p >= t.Partitions() })
			for d := range b.scan(ctx, t, partitions, &o) {
				if d.placed {
					reached[d.partition] = d.next
				}
				if len(d.records) > 0 && !yield(d.records, nil) {
					return
				}
			}
		}
		if ctx.Err() != nil {
			yield(nil, context.Cause(ctx))
			return
		}
		handOver := func(o *selection.Options) { o.From.Offsets, o.TopicID = reached, live.ID }
		c.ReadBatches(ctx, topic, append(slices.Clip(options), handOver)...)(yield)
	}
}

func (b *Bucket) selected(name string, o *selection.Options) (topic, []int32, error) {
	t, err := b.topic(name)
	if err == nil {
		err = public(o.Check(name, t.Partitions()))
	}
	if err != nil {
		return topic{}, nil, err
	}
	return t, o.Selected(t.Partitions()), nil
}

// delivery is the next part of one partition: the records of the offsets from `from` to next.
type delivery struct {
	partition  int32
	records    []client.Record
	from, next int64
	placed     bool  // Whether from and next are known.
	err        error // It ends the partition.
}

// scan reads partitions in parallel, and reports their gaps. It ends early if ctx does.
func (b *Bucket) scan(ctx context.Context, t topic, partitions []int32, o *selection.Options) iter.Seq[delivery] {
	return func(yield func(delivery) bool) {
		for d := range inParallel(ctx, partitions, func(ctx context.Context, p int32, send func(delivery) bool) {
			if err := b.scanPartition(ctx, t, p, o, send); err != nil {
				send(delivery{partition: p, err: public(err)})
			}
		}) {
			if o.OnGap != nil {
				d.eachGap(o.OnGap)
			}
			if !yield(d) {
				return
			}
		}
	}
}

func (d *delivery) eachGap(report func(partition int32, start, end int64)) {
	next := d.from
	for i := range d.records {
		if offset := d.records[i].Offset; offset > next {
			report(d.partition, next, offset)
		}
		next = d.records[i].Offset + 1
	}
	if d.next > next {
		report(d.partition, next, d.next)
	}
}

func (b *Bucket) scanPartition(ctx context.Context, t topic, p int32, o *selection.Options, send func(delivery) bool) error {
	s, err := b.span(ctx, t, p, o)
	if err != nil || s.start >= s.end {
		if err == nil {
			send(delivery{partition: p, from: s.start, next: s.start, placed: s.placed})
			err = s.short
		}
		return err
	}
	next := s.start
	advance := func(records []client.Record, to int64) bool {
		d := delivery{partition: p, records: records, from: next, next: to, placed: true}
		next = to
		return send(d)
	}
	err = b.insist(ctx, t, func(t topic) (progressed bool, _ error) {
		if next < t.Start(p) {
			return false, apierr.Overtaken(t.GetName(), p, next, t.Start(p))
		}
		want := read.Want{Partition: t.partition(p), Offset: next, Extents: t.Extents(p, next), Key: o.Key}
		for rows, err := range b.reader.Scan(ctx, want, s.end) {
			if err != nil {
				return next > want.Offset, fmt.Errorf("reading topic %q, partition %d, at offset %d: %w", t.GetName(), p, next, err)
			}
			if len(rows) > 0 && !advance(recordsOf(t.GetName(), p, rows), rows[len(rows)-1].Offset+1) {
				return true, ctx.Err()
			}
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	advance(nil, s.end)
	return s.short
}

func recordsOf(topic string, p int32, rows []segment.Row) []client.Record {
	records := make([]client.Record, len(rows))
	for i := range rows {
		r := &rows[i]
		records[i] = client.Record{Key: r.Key, Value: r.Value, Headers: r.Headers, Topic: topic, Partition: p, Offset: r.Offset}
		if r.Timestamp != batch.NoTimestamp {
			records[i].Timestamp = time.UnixMilli(r.Timestamp).UTC()
		}
	}
	return records
}

// inParallel yields what work sends for each partition. Once ctx has ended it yields nothing more,
// and send returns false.
func inParallel[T any](ctx context.Context, partitions []int32, work func(ctx context.Context, p int32, send func(T) bool)) iter.Seq[T] {
	return func(yield func(T) bool) {
		ctx, cancel := context.WithCancel(ctx)
		results := make(chan T)
		defer func() {
			cancel()
			for range results { // Wait for the workers.
			}
		}()
		send := func(result T) bool {
			select {
			case results <- result:
			case <-ctx.Done():
			}
			return ctx.Err() == nil
		}
		go func() {
			defer close(results)
			var workers errgroup.Group
			workers.SetLimit(parallelism)
			for _, p := range partitions {
				if ctx.Err() != nil {
					break
				}
				workers.Go(func() error {
					work(ctx, p, send)
					return nil
				})
			}
			_ = workers.Wait() // They send their errors.
		}()
		for result := range results {
			if ctx.Err() != nil || !yield(result) {
				return
			}
		}
	}
}
