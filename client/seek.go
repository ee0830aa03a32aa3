package client

import (
	"context"
	"math"
	"slices"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// noEnd is the end of a partition whose tail is followed.
const noEnd = math.MaxInt64

func partitionRange(from, to int32) (partitions []int32) {
	for p := from; p < to; p++ {
		partitions = append(partitions, p)
	}
	return partitions
}

func checkPartition(topic Topic, partition int32) error {
	if partition < 0 || partition >= topic.Partitions {
		return failure(apierr.Invalid, "topic %q has no partition %d; it has 0 to %d", topic.Name, partition, topic.Partitions-1)
	}
	return nil
}

func (o *readOptions) check(topic Topic) error {
	for _, p := range o.partitions {
		if err := checkPartition(topic, p); err != nil {
			return err
		}
	}
	for _, b := range append([]bound{o.from}, o.until...) {
		for _, p := range b.offsets {
			if err := checkPartition(topic, p.Partition); err != nil {
				return err
			}
			if p.Offset < 0 {
				return failure(apierr.OffsetOutOfRange, "topic %q: offset %d of partition %d is negative", topic.Name, p.Offset, p.Partition)
			}
		}
	}
	return nil
}

// resolve turns a bound into an offset for each of the partitions.
func (c *Client) resolve(ctx context.Context, topic Topic, b bound, partitions []int32) (map[int32]int64, error) {
	offsets := make(map[int32]int64, len(partitions))
	for _, p := range b.offsets {
		offsets[p.Partition] = p.Offset
	}
	known := func(p int32) bool { _, ok := offsets[p]; return ok }
	request := &siltv1.SeekRequest{Topic: topic.Name, Partitions: slices.DeleteFunc(slices.Clone(partitions), known)}
	if len(request.Partitions) == 0 {
		return offsets, nil
	}
	request.To = &siltv1.SeekRequest_Edge{Edge: b.edge}
	if b.time != nil {
		request.To = &siltv1.SeekRequest_Time{Time: b.time}
	}
	response, err := call(ctx, c, c.deliveryTimeout, func(e endpoint) unary[siltv1.SeekRequest, siltv1.SeekResponse] {
		return e.log().Seek
	}, request)
	if err != nil {
		return nil, err
	}
	if response.GetTopicId() != topic.ID {
		return nil, topicReplaced(topic.Name)
	}
	for _, p := range response.GetPositions() {
		if !known(p.GetPartition()) && p.GetOffset() >= 0 {
			offsets[p.GetPartition()] = p.GetOffset()
		}
	}
	for _, p := range partitions {
		if !known(p) {
			return nil, failure(apierr.Unavailable, "topic %q: an agent gave no offset for partition %d", topic.Name, p)
		}
	}
	return offsets, nil
}

// plan decides which offsets the reader reads.
func (r *reader) plan(ctx context.Context, from bound) error {
	topic := r.route.topic
	partitions := slices.Compact(slices.Sorted(slices.Values(r.options.partitions)))
	if len(partitions) == 0 {
		partitions = partitionRange(0, topic.Partitions)
	}
	starts, err := r.client.resolve(ctx, topic, from, partitions)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		r.idle = append(r.idle, &cursor{partition: p, next: starts[p], end: noEnd})
	}
	var doubtful []Position
	for _, until := range r.options.until {
		ends, err := r.client.resolve(ctx, topic, until, partitions)
		if err != nil {
			return err
		}
		for _, c := range r.idle {
			c.end = min(c.end, ends[c.partition])
		}
	}
	r.idle = slices.DeleteFunc(r.idle, func(c *cursor) bool {
		if c.next > c.end {
			doubtful = append(doubtful, Position{c.partition, c.next})
		}
		return c.next >= c.end
	})
	return r.client.checkNotPastEnd(ctx, topic, doubtful)
}

// checkNotPastEnd keeps an offset that doesn't exist from passing for "nothing to read".
func (c *Client) checkNotPastEnd(ctx context.Context, topic Topic, positions []Position) error {
	var partitions []int32
	for _, p := range positions {
		partitions = append(partitions, p.Partition)
	}
	ends, err := c.resolve(ctx, topic, atEnd, partitions)
	if err != nil {
		return err
	}
	for _, p := range positions {
		if end := ends[p.Partition]; p.Offset > end {
			return failure(apierr.OffsetOutOfRange, "topic %q: offset %d is past the end of partition %d, which is %d", topic.Name, p.Offset, p.Partition, end)
		}
	}
	return nil
}
