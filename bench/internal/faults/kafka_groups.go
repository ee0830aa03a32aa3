package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/silt/silt/bench/internal/history"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
)

const (
	classicPair, consumerPair = "kafka-classic", "kafka-consumer"

	// commitEvery is the pause after a member's commit, and between two looks at a group's cursors.
	commitEvery = 100 * time.Millisecond
)

// kafkaGroup is two members who come and go.
type kafkaGroup struct {
	name    string
	history *history.Group
	options []kgo.Opt
	// consumer says that it uses the consumer protocol (KIP-848), not the classic one.
	consumer bool
	commits  atomic.Int64
}

func (cs *clients) startKafkaGroups(ctx context.Context) {
	cs.kafkaGroups = []*kafkaGroup{
		{name: classicPair, options: []kgo.Opt{kgo.Balancers(kgo.RangeBalancer()), kgo.SessionTimeout(session), kgo.HeartbeatInterval(session / 4)}},
		// Only newer metadata takes a member without partitions away from a dead coordinator.
		{name: consumerPair, options: []kgo.Opt{kgo.ServerSideBalancer(), kgo.MetadataMaxAge(10 * time.Second)}, consumer: true},
	}
	for _, g := range cs.kafkaGroups {
		g.history = cs.history.Group("group " + g.name)
		cs.readers = append(cs.readers, g.history.Reader)
		for name, run := range map[string]func() error{
			"member 1":    func() error { return cs.shareByKafka(ctx, g, 1, memberLifetime*2, hasty) },
			"member 2":    func() error { return cs.shareByKafka(ctx, g, 2, memberLifetime*5, nil) },
			"the watcher": func() error { return cs.watchCursors(ctx, g) },
		} {
			cs.reading.Go(func() {
				if err := run(); ctx.Err() == nil {
					cs.fail(fmt.Errorf("%s of group %s stopped: %v", name, g.name, err))
				}
			})
		}
	}
}

// shareByKafka is one member after another. Every third ends with records handled but not committed.
func (cs *clients) shareByKafka(ctx context.Context, g *kafkaGroup, seat int, stay time.Duration, options []kgo.Opt) error {
	for n := 1; ctx.Err() == nil; n++ {
		if err := cs.stayInGroup(ctx, g, fmt.Sprintf("%s-%d.%d", g.name, seat, n), stay, n%3 == 0, options); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (cs *clients) stayInGroup(ctx context.Context, g *kafkaGroup, name string, stay time.Duration, crashes bool, options []kgo.Opt) error {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	member, sent := g.history.Join(), &requestCounts{}
	c, err := cs.dialKafka(ctx, name, slices.Concat(g.options, options, []kgo.Opt{
		kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(), kgo.WithHooks(sent),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			for _, partition := range assigned[topic] {
				member.Assigned(partition)
			}
		}),
	})...)
	if err != nil {
		return err
	}
	defer c.CloseAllowingRebalance()

	var leaveAt time.Time
	for ; ; c.AllowRebalance() {
		records, err := cs.poll(ctx, c, member)
		if err != nil {
			return err
		}
		if len(records) == 0 {
			continue
		}
		if g.consumer && sent.joins.Load() > 0 {
			return errors.New("the client fell back to the classic protocol")
		}
		if leaveAt.IsZero() {
			leaveAt = time.Now().Add(stay)
		}
		last := time.Now().After(leaveAt)
		if last && crashes {
			// A session of the consumer protocol is too long to wait out, so such a member says goodbye.
			if !g.consumer {
				kill()
			}
			return nil
		}
		// Kafka's commits may move a cursor either way and have no sequence, so a try that was given up can land after
		// the member's next commit. A member with such a try commits no more. Once it has gone, the try must be refused.
		before := sent.commits.Load()
		if !g.commit(ctx, c, member, records) || sent.commits.Load() > before+1 || last {
			return nil
		}
		if err := meter.Sleep(ctx, commitEvery); err != nil {
			return err
		}
	}
}

// commit reports whether the commit was confirmed.
func (g *kafkaGroup) commit(ctx context.Context, c *kgo.Client, member *history.Member, records []*kgo.Record) bool {
	if c.CommitRecords(ctx, records...) != nil {
		return false
	}
	for _, r := range records {
		member.Committed(history.Position{Partition: r.Partition, Offset: r.Offset + 1})
	}
	g.commits.Add(1)
	return true
}

// requestCounts is a hook that counts what a client sends, its own retries too.
type requestCounts struct{ joins, commits atomic.Int64 }

var _ kgo.HookBrokerWrite = (*requestCounts)(nil)

func (n *requestCounts) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	switch kmsg.Key(key) {
	case kmsg.JoinGroup:
		n.joins.Add(1)
	case kmsg.OffsetCommit:
		n.commits.Add(1)
	}
}

// watchCursors gives the history a group's cursors whenever they can be had, until the context ends.
func (cs *clients) watchCursors(ctx context.Context, g *kafkaGroup) error {
	c, err := cs.dialKafka(ctx, g.name+"-watcher", hasty...)
	if err != nil {
		return err
	}
	defer c.Close()
	for meter.Sleep(ctx, commitEvery) == nil {
		_ = g.fetchCursors(ctx, c) // Faults make it fail. checkKafkaCursors wants an answer.
	}
	return ctx.Err()
}

// checkKafkaCursors gives the history every group's cursors once.
func (cs *clients) checkKafkaCursors(ctx context.Context) error {
	c, err := cs.dialKafka(ctx, "last-watcher", hasty...)
	if err != nil {
		return err
	}
	defer c.Close()
	for _, g := range cs.kafkaGroups {
		if err := meter.Await(ctx, rig.Patience, "the cursors of group "+g.name, func(ctx context.Context) error { return g.fetchCursors(ctx, c) }); err != nil {
			return err
		}
	}
	return nil
}

// fetchCursors asks for all of the group's. In an answer without an error, one that is missing counts as 0.
func (g *kafkaGroup) fetchCursors(ctx context.Context, c *kgo.Client) error {
	answered, request := g.history.AskCursors(), kmsg.NewPtrOffsetFetchRequest()
	request.Group = g.name
	response, err := request.RequestWith(ctx, c)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return err
	}
	var cursors [partitions]int64
	for _, t := range response.Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
			cursors[p.Partition] = max(p.Offset, 0)
		}
	}
	for partition, offset := range cursors {
		answered(history.Position{Partition: int32(partition), Offset: offset})
	}
	return nil
}
