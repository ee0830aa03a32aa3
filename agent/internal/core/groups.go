package core

import (
	"context"
	"maps"
	"slices"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

func (c *Core) groupTopic(ctx context.Context, group, topic string) (*metadata.Topic, error) {
	if err := checkName("group", group); err != nil {
		return nil, err
	}
	return c.currentTopic(ctx, topic)
}

// Join makes the caller a group's member for a topic.
func (c *Core) Join(ctx context.Context, request *siltv1.JoinRequest) (*siltv1.JoinResponse, error) {
	topic, err := c.groupTopic(ctx, request.GetGroup(), request.GetTopic())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	epoch, cursors, err := c.meta.Join(ctx, request.GetGroup(), topic.GetId())
	if err != nil {
		return nil, err
	}
	return &siltv1.JoinResponse{TopicId: topic.GetId(), Epoch: epoch, Cursors: sortedPositions(cursors)}, nil
}

// GetCursors reads a group's cursors.
func (c *Core) GetCursors(ctx context.Context, request *siltv1.GetCursorsRequest) (*siltv1.GetCursorsResponse, error) {
	topic, err := c.groupTopic(ctx, request.GetGroup(), request.GetTopic())
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	cursors, err := c.meta.Cursors(ctx, request.GetGroup(), topic.GetId())
	return &siltv1.GetCursorsResponse{Cursors: sortedPositions(cursors)}, err
}

// Commit stores a member's cursors.
func (c *Core) Commit(ctx context.Context, request *siltv1.CommitRequest) (*siltv1.CommitResponse, error) {
	if err := checkName("group", request.GetGroup()); err != nil {
		return nil, err
	}
	topic, err := c.topicByID(ctx, request.GetTopicId(), partitionsOf(request.GetCursors())...)
	if err != nil {
		return nil, err
	}
	cursors := map[int32]int64{}
	var unflushed []*siltv1.Position
	for _, cursor := range request.GetCursors() {
		if cursors[cursor.GetPartition()] = cursor.GetOffset(); cursor.GetOffset() < 0 {
			return nil, apierr.New(apierr.OffsetOutOfRange, "offset %d of partition %d is negative", cursor.GetOffset(), cursor.GetPartition())
		}
		if cursor.GetOffset() > topic.Flushed(cursor.GetPartition()) {
			unflushed = append(unflushed, cursor)
		}
	}
	// A cursor past the end would skip the records that come to fill the space.
	for _, confirm := range []bool{false, true} {
		var doubtful []*siltv1.Position
		for i, a := range c.insist(ctx, topic, unflushed, endsQuestion(ctx, topic.GetId(), confirm), seekPatience) {
			switch cursor := unflushed[i]; {
			case a.GetError() != nil:
				return nil, apierr.FromProto(a.GetError())
			case cursor.GetOffset() > a.GetEnd() && confirm:
				return nil, pastEnd(topic, cursor.GetPartition(), cursor.GetOffset(), a.GetEnd())
			case cursor.GetOffset() > a.GetEnd():
				doubtful = append(doubtful, cursor)
			}
		}
		unflushed = doubtful
	}
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	return &siltv1.CommitResponse{}, c.meta.Commit(ctx, request.GetGroup(), topic.GetId(), request.GetEpoch(), cursors)
}

func sortedPositions(offsets map[int32]int64) (positions []*siltv1.Position) {
	for _, p := range slices.Sorted(maps.Keys(offsets)) {
		positions = append(positions, &siltv1.Position{Partition: p, Offset: offsets[p]})
	}
	return positions
}
