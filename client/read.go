package client

import (
	"context"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// ReadOption says what Read, ReadBatches or Consume reads. Of several From options the last
// counts; of several Until options, whichever comes first in the log.
type ReadOption func(*readOptions)

type readOptions struct {
	from       bound
	until      []bound
	partitions []int32
	onGap      func(partition int32, start, end int64)
	borrow     bool
}

// bound is a place in every partition: the offsets given, and for the other partitions a time,
// or else an edge.
type bound struct {
	offsets []Position
	time    *timestamppb.Timestamp
	edge    siltv1.Edge
}

var (
	atStart = bound{edge: siltv1.Edge_EDGE_START}
	atEnd   = bound{edge: siltv1.Edge_EDGE_END}
)

// FromStart starts at the oldest record. It is the default.
func FromStart() ReadOption { return func(o *readOptions) { o.from = atStart } }

// FromEnd starts with the first record that is written after reading begins.
func FromEnd() ReadOption { return func(o *readOptions) { o.from = atEnd } }

// From starts each partition at its first record whose timestamp is t or later, or at its end.
func From(t time.Time) ReadOption {
	return func(o *readOptions) { o.from = bound{time: timestamppb.New(t)} }
}

// FromOffsets starts the given partitions at the given offsets, and the others at their start.
func FromOffsets(positions ...Position) ReadOption {
	return func(o *readOptions) { o.from = bound{offsets: positions, edge: atStart.edge} }
}

// UntilEnd stops at the end of the topic as it is when reading begins. With no Until option, a
// reader follows the tail.
func UntilEnd() ReadOption { return func(o *readOptions) { o.until = append(o.until, atEnd) } }

// Until stops each partition before its first record whose timestamp is t or later, or as
// UntilEnd does.
func Until(t time.Time) ReadOption {
	return func(o *readOptions) { o.until = append(o.until, bound{time: timestamppb.New(t)}) }
}

// UntilOffsets stops the given partitions before the given offsets, and the others as UntilEnd does.
// It waits for offsets that are not written yet, unless UntilEnd is given too.
func UntilOffsets(positions ...Position) ReadOption {
	return func(o *readOptions) { o.until = append(o.until, bound{offsets: positions, edge: atEnd.edge}) }
}

// Partitions reads only the given partitions. Without it, or with none, a reader reads them all,
// and one that follows the tail also those that are added.
func Partitions(partitions ...int32) ReadOption {
	return func(o *readOptions) { o.partitions = append(o.partitions, partitions...) }
}

// OnGap has report called, by the reading goroutine, for each run of offsets that the reader
// passes with no record in it. The end is exclusive. DescribeTopic gives the reasons on record.
func OnGap(report func(partition int32, start, end int64)) ReadOption {
	return func(o *readOptions) { o.onGap = report }
}

// Borrow lets the reader reuse its memory, which makes a backfill faster. A record's key, value and
// headers, and a slice of records, are then valid only until the handler or the loop's body returns.
func Borrow() ReadOption { return func(o *readOptions) { o.borrow = true } }

func gather(options []ReadOption) readOptions {
	o := readOptions{from: atStart}
	for _, option := range options {
		option(&o)
	}
	return o
}

// Read yields a topic's records, those of each partition in order, none skipped or repeated.
// They are the caller's to keep, except with Borrow. An error, which may be the context's, ends the sequence.
func (c *Client) Read(ctx context.Context, topic string, options ...ReadOption) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for records, err := range c.ReadBatches(ctx, topic, options...) {
			if err != nil {
				yield(Record{}, err)
				return
			}
			for _, record := range records {
				if !yield(record, nil) {
					return
				}
			}
		}
	}
}

// ReadBatches is Read for many records at a time. A slice is never empty, may mix partitions, and
// is never held back to fill it, so its end is the moment to flush output.
func (c *Client) ReadBatches(ctx context.Context, topic string, options ...ReadOption) iter.Seq2[[]Record, error] {
	return func(yield func([]Record, error) bool) {
		r, err := c.newReader(ctx, topic, gather(options))
		if err == nil {
			err = r.plan(ctx, r.options.from)
		}
		if err == nil {
			err = r.run(ctx, func(d *decoded) bool { return len(d.records) == 0 || yield(d.records, nil) })
		}
		if err != nil {
			yield(nil, err)
		}
	}
}
