package core

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/agent/internal/lane"
	"github.com/silt/silt/agent/internal/peer"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

const (
	// lookupPatience is how long etcd gets to say whether something that the view lacks exists.
	lookupPatience = time.Second
	// A call waits out a failover or a handoff for up to ownerPatience, asking every ownerRetry.
	ownerPatience = 5 * time.Second
	ownerRetry    = 20 * time.Millisecond
)

// lookup finds a topic that has the given partitions. It believes the view that there is one, but
// only etcd that there is none.
func (c *Core) lookup(ctx context.Context, find func(*metadata.View) (*metadata.Topic, error), partitions []int32) (*metadata.Topic, error) {
	return c.lookupWith(func() error { return c.catchUp(ctx) }, find, partitions)
}

// lookupWith is lookup for a caller that decides how often etcd is asked.
func (c *Core) lookupWith(catchUp func() error, find func(*metadata.View) (*metadata.Topic, error), partitions []int32) (*metadata.Topic, error) {
	check := func() (*metadata.Topic, error) {
		topic, err := find(c.meta.View())
		if err != nil {
			return nil, err
		}
		for _, p := range partitions {
			if p < 0 || p >= topic.Partitions() {
				return nil, apierr.New(apierr.Invalid, "topic %q has no partition %d: its partitions are 0 to %d", topic.GetName(), p, topic.Partitions()-1)
			}
		}
		return topic, nil
	}
	topic, missing := check()
	if missing == nil {
		return topic, nil
	}
	if err := catchUp(); err != nil {
		return nil, apierr.New(apierr.NotOwner, "as far as agent %s knows, %v, but it can't ask etcd: %v", c.cfg.Name, missing, err)
	}
	return check()
}

// catchUp brings the view up to date with etcd.
func (c *Core) catchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	_, err := c.meta.Sync(ctx)
	return err
}

func withID(id string) func(*metadata.View) (*metadata.Topic, error) {
	return func(v *metadata.View) (*metadata.Topic, error) {
		if topic := v.Topics[id]; topic != nil {
			return topic, nil
		}
		return nil, metadata.TopicDeleted(id)
	}
}

func (c *Core) topicByID(ctx context.Context, id string, partitions ...int32) (*metadata.Topic, error) {
	return c.lookup(ctx, withID(id), partitions)
}

func (c *Core) topicByName(ctx context.Context, name string, partitions ...int32) (*metadata.Topic, error) {
	if err := checkName("topic", name); err != nil {
		return nil, err
	}
	return c.lookup(ctx, func(v *metadata.View) (*metadata.Topic, error) {
		if topic := v.TopicNamed(name); topic != nil {
			return topic, nil
		}
		return nil, metadata.TopicNotFound(name)
	}, partitions)
}

// owner returns the disk of the other agent that runs a lane.
func (c *Core) owner(laneID string) (string, error) {
	record := c.meta.View().Lanes[laneID]
	if record.Closed() || record.GetOwner().GetDiskId() == c.self.GetDiskId() {
		c.meta.Nudge()
		return "", apierr.New(apierr.NotOwner, "lane %s has no owner at present (see: silt cluster status)", laneID)
	}
	return record.GetOwner().GetDiskId(), nil
}

// callOwner sends a request that is safe to repeat to the other agent that runs a lane.
func (c *Core) callOwner(ctx context.Context, laneID string, kind peer.Kind, request proto.Message, want int) ([]*peerpb.Answer, error) {
	disk, err := c.owner(laneID)
	if err != nil {
		return nil, err
	}
	reply := &peerpb.Answers{}
	if err := c.mesh.Call(ctx, disk, kind, request, reply); err != nil {
		return nil, err
	}
	if len(reply.GetAnswers()) != want {
		return nil, fmt.Errorf("the owner of lane %s gave %d answers to %d questions", laneID, len(reply.GetAnswers()), want)
	}
	return reply.GetAnswers(), nil
}

// question is something to ask of the owners of partitions.
type question struct {
	local  func(*lane.Lane, []lane.Query)
	kind   peer.Kind
	remote func([]*siltv1.Position) proto.Message
}

func endsQuestion(ctx context.Context, topicID string, confirm bool) question {
	return question{
		local: func(l *lane.Lane, queries []lane.Query) { l.Ends(ctx, topicID, queries, confirm) },
		kind:  peer.Ends,
		remote: func(positions []*siltv1.Position) proto.Message {
			return &peerpb.Ends{TopicId: topicID, Positions: positions, Confirm: confirm}
		},
	}
}

// ask returns one answer for each position.
func (c *Core) ask(ctx context.Context, topic *metadata.Topic, positions []*siltv1.Position, q question) []*peerpb.Answer {
	answers, byLane := queriesByLane(topic, positions)
	var wg sync.WaitGroup
	for id, queries := range byLane {
		wg.Go(func() {
			if l := c.lanes.lane(id); l != nil {
				q.local(l, queries)
				return
			}
			asked := make([]*siltv1.Position, len(queries))
			for i, query := range queries {
				asked[i] = query.Position
			}
			got, err := c.callOwner(ctx, id, q.kind, q.remote(asked), len(asked))
			if err != nil {
				failAll(queries, err)
			}
			for i, answer := range got {
				proto.Merge(queries[i].Answer, answer)
			}
		})
	}
	wg.Wait()
	return answers
}

// insist is ask, repeated for up to patience for the partitions that are between owners.
func (c *Core) insist(ctx context.Context, topic *metadata.Topic, positions []*siltv1.Position, q question, patience time.Duration) []*peerpb.Answer {
	deadline := time.Now().Add(patience)
	answers := c.ask(ctx, topic, positions, q)
	for {
		var open []int
		var again []*siltv1.Position
		for i, a := range answers {
			if a.GetError() != nil && apierr.Transient(apierr.FromProto(a.GetError())) {
				open, again = append(open, i), append(again, positions[i])
			}
		}
		if len(open) == 0 || time.Now().After(deadline) || await.Sleep(ctx, ownerRetry) != nil {
			return answers
		}
		if topic = c.meta.View().Topics[topic.GetId()]; topic == nil {
			return answers
		}
		for i, a := range c.ask(ctx, topic, again, q) {
			answers[open[i]] = a
		}
	}
}

func queriesByLane(topic *metadata.Topic, positions []*siltv1.Position) ([]*peerpb.Answer, map[string][]lane.Query) {
	answers, byLane := make([]*peerpb.Answer, len(positions)), map[string][]lane.Query{}
	for i, position := range positions {
		id := topic.Lane(position.GetPartition())
		answers[i] = &peerpb.Answer{}
		byLane[id] = append(byLane[id], lane.Query{Position: position, Answer: answers[i]})
	}
	return answers, byLane
}

func failAll(queries []lane.Query, err error) {
	for _, q := range queries {
		q.Answer.Error = apierr.ToProto(err)
	}
}

func partitionsOf(positions []*siltv1.Position) []int32 {
	partitions := make([]int32, len(positions))
	for i, position := range positions {
		partitions[i] = position.GetPartition()
	}
	return partitions
}

func atStart(partitions []int32) []*siltv1.Position {
	positions := make([]*siltv1.Position, len(partitions))
	for i, p := range partitions {
		positions[i] = &siltv1.Position{Partition: p}
	}
	return positions
}

// orAll returns the partitions, or all of the topic's if there are none. It refuses repeats.
func orAll(topic *metadata.Topic, partitions []int32) ([]int32, error) {
	if len(partitions) == 0 {
		for p := range topic.Partitions() {
			partitions = append(partitions, p)
		}
	}
	if len(slices.Compact(slices.Sorted(slices.Values(partitions)))) != len(partitions) {
		return nil, apierr.New(apierr.Invalid, "the request names a partition of topic %q twice", topic.GetName())
	}
	return partitions, nil
}
