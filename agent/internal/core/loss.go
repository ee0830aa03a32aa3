package core

import (
	"context"
	"time"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// loss describes a call that removes records of a topic, at once or as time passes.
type loss struct {
	topic *metadata.Topic
	// One of these says which: all, those before each partition's new start, or those that new settings don't keep.
	all      bool
	starts   map[int32]int64
	settings *metadata.TopicSettings
}

func (l loss) String() string {
	switch {
	case l.all:
		return "deleted"
	case l.settings != nil:
		return "set to keep less"
	}
	return "trimmed"
}

// keepsLess reports whether settings may remove records that a topic keeps at present.
func keepsLess(topic *metadata.Topic, s metadata.TopicSettings) bool {
	lower := func(next *int64, now int64) bool { return next != nil && *next > 0 && (now == 0 || *next < now) }
	return lower(s.RetentionMillis, topic.GetRetentionMillis()) || lower(s.RetentionBytes, topic.GetRetentionBytes()) ||
		s.Compact != nil && *s.Compact && !topic.GetCompact()
}

// incur makes a change that removes records. Every such call passes through here before anything is stored.
func (c *Core) incur(ctx context.Context, l loss, patience time.Duration, change func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := change(ctx)
	if err == nil {
		c.cfg.Logger.Info("a topic was "+l.String(), "topic", l.topic.GetName(), "id", l.topic.GetId())
	}
	return err
}

// TrimTopic removes the records before the given offsets.
func (c *Core) TrimTopic(ctx context.Context, request *siltv1.TrimTopicRequest) (*siltv1.TrimTopicResponse, error) {
	partitions := partitionsOf(request.GetBefore())
	if len(partitions) == 0 {
		return nil, apierr.New(apierr.Invalid, "a trim needs the new start of at least one partition")
	}
	topic, err := c.currentTopic(ctx, request.GetTopic(), partitions...)
	if err != nil {
		return nil, err
	}
	if id := request.GetTopicId(); id != "" && id != topic.GetId() {
		return nil, metadata.TopicDeleted(id)
	}
	if _, err := orAll(topic, partitions); err != nil {
		return nil, err
	}
	starts, unflushed := map[int32]int64{}, map[string]bool{}
	for _, position := range request.GetBefore() {
		p, offset := position.GetPartition(), position.GetOffset()
		if offset < 0 {
			return nil, apierr.New(apierr.OffsetOutOfRange, "offset %d of partition %d is negative", offset, p)
		}
		if starts[p] = offset; offset > topic.Flushed(p) {
			unflushed[topic.Lane(p)] = true
		}
	}
	err = c.incur(ctx, loss{topic: topic, starts: starts}, operatorPatience/2, func(ctx context.Context) (err error) {
		// A start never passes the bucket's end, from which an heir counts on.
		for id := range unflushed {
			if err := c.flushLane(ctx, id); err != nil {
				return err
			}
		}
		topic, err = c.meta.Trim(ctx, topic.GetId(), starts)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.announce(ctx)
	return &siltv1.TrimTopicResponse{Starts: startsOf(topic, partitions)}, nil
}

// startsOf returns where partitions start.
func startsOf(topic *metadata.Topic, partitions []int32) []*siltv1.Position {
	positions := atStart(partitions)
	for _, position := range positions {
		position.Offset = topic.Start(position.GetPartition())
	}
	return positions
}
