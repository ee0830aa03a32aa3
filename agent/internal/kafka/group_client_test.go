package kafka

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// billing has a name that only a Kafka client can give.
const billing = "billing / équipe 1"

func (w *world) member(options ...kgo.Opt) *kgo.Client {
	return w.kgo(append(options, kgo.ConsumerGroup(billing), kgo.DisableAutoCommit(), kgo.FetchMaxWait(time.Second))...)
}

func (w *world) described(m *machine) *siltv1.DescribeGroupResponse {
	described, _ := m.DescribeGroup(w.ctx, &siltv1.DescribeGroupRequest{Group: billing}) // Callers wait for what they expect.
	return described
}

// awaitShares waits until the members have so many partitions, and returns their ids.
func (w *world) awaitShares(m *machine, want ...int) (ids []string) {
	w.Helper()
	w.eventually(func() bool {
		var got []int
		ids = nil
		for _, member := range w.described(m).GetMembers() {
			n := 0
			for _, a := range member.GetAssignments() {
				n += len(a.GetPartitions())
			}
			got, ids = append(got, n), append(ids, member.GetId())
		}
		return slices.Equal(got, want)
	})
	return ids
}

// coordinator returns the agent that coordinates billing, and another.
func (w *world) coordinator() (coordinator, other *machine) {
	agent, err := w.machines[0].Coordinator(billing)
	w.check(err)
	i := slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == agent.GetName() })
	return w.machines[i], w.machines[(i+1)%len(w.machines)]
}

func TestTwoMembersShareAndOutliveTheirCoordinator(t *testing.T) {
	for name, test := range map[string]struct {
		option kgo.Opt
		kind   string
	}{
		"eager":       {kgo.Balancers(kgo.RangeBalancer()), "classic"},
		"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer()), "classic"},
		"consumer":    {kgo.ServerSideBalancer(), "consumer"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, "a b c", func(w *world) {
				w.orders(4, false)
				coordinator, other := w.coordinator()
				producer := w.kgo(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
				round := func(value string, members ...*kgo.Client) {
					for p := range int32(4) {
						w.check(producer.ProduceSync(w.ctx, &kgo.Record{Partition: p, Value: []byte(value)}).FirstErr())
					}
					got := map[int32][]string{}
					for _, member := range members {
						for p, values := range w.consume(member, 4/len(members)) {
							got[p] = append(got[p], values...)
						}
						w.check(member.CommitUncommittedOffsets(w.ctx))
					}
					w.equal(got, fmt.Sprintf("map[0:[%s] 1:[%[1]s] 2:[%[1]s] 3:[%[1]s]]", value))
				}
				first := w.member(test.option, kgo.ConsumeTopics("orders"))
				round("alone", first)
				second := w.member(test.option, kgo.ConsumeTopics("orders"))
				ids := w.awaitShares(other, 2, 2)
				round("shared", first, second)
				listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(w.ctx, producer)
				w.check(err)
				w.equal([]any{len(listed.Groups), listed.Groups[0].GroupType, listed.Groups[0].GroupState}, []any{1, test.kind, "Stable"})

				w.kill(coordinator)
				round("during", first, second)
				time.Sleep(time.Minute)
				round("after", first, second)
				w.equal(w.awaitShares(other, 2, 2), ids)
				first.Close()
				w.awaitShares(other, 4)
				round("last", second)
				w.equal(w.described(other).GetBacklog().GetLag(), 0)
			})
		})
	}
}

func TestAPatternFindsNewTopicsAndASeekMovesItsMember(t *testing.T) {
	inWorld(t, "a b", func(w *world) {
		a := w.machines[0]
		c := w.dial(a)
		ask(c, createRequest("ordinary", 1))
		ask(c, createRequest("other", 1))
		member := w.member(kgo.ServerSideBalancer(), kgo.ConsumeTopics("^ord.*$"), kgo.ConsumeRegex())
		w.awaitShares(a, 1)
		w.orders(1, false)
		w.awaitShares(a, 2)
		c.put(0, "one", "two")
		w.equal(w.consume(member, 2)[0], "[one two]")
		w.check(member.CommitUncommittedOffsets(w.ctx))
		_, err := a.SeekGroup(w.ctx, seekToStart())
		w.check(err)
		w.equal(w.consume(member, 2)[0], "[one two]")
	})
}

func seekToStart() *siltv1.SeekGroupRequest {
	start := &siltv1.Place{At: &siltv1.Place_Edge{Edge: siltv1.Edge_EDGE_START}}
	return &siltv1.SeekGroupRequest{Group: billing, Seek: &siltv1.Seeking{Target: &siltv1.Seeking_To{To: start}}}
}

func TestAnIdleMemberOfTheConsumerProtocolOutlivesItsCoordinator(t *testing.T) {
	inWorld(t, "a b c", func(w *world) {
		w.orders(1, false)
		// The broker that dies must lead nothing of the member's, or that would make it ask for metadata.
		owner, _ := w.owner(0)
		name := billing
		for ; ; name += "'" {
			if agent, _ := owner.Coordinator(name); agent.GetName() != owner.name {
				break
			}
		}
		agent, err := owner.Coordinator(name)
		w.check(err)
		w.dial(owner).put(0, "one")
		member := w.kgo(kgo.ServerSideBalancer(), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup(name), kgo.DisableAutoCommit())
		w.consume(member, 1)
		id, _ := member.GroupMetadata()
		time.Sleep(10 * time.Second)
		w.kill(w.machines[slices.IndexFunc(w.machines, func(m *machine) bool { return m.name == agent.GetName() })])
		for range 12 {
			time.Sleep(10 * time.Second)
			described, err := owner.DescribeGroup(w.ctx, &siltv1.DescribeGroupRequest{Group: name})
			w.check(err)
			w.equal(len(described.GetMembers()), 1)
			w.equal(described.GetMembers()[0].GetId(), id)
		}
	})
}

// The waiting member fetches nothing, so only the age of its metadata takes it from a dead coordinator to the next.
func TestADeadMembersPartitionsMoveWhileCoordinatorsKeepDying(t *testing.T) {
	inWorld(t, "a b c", func(w *world) {
		w.orders(1, false)
		owner, _ := w.owner(0)
		w.dial(owner).put(0, "one")
		life, crash := context.WithCancel(w.ctx)
		w.consume(w.member(kgo.ServerSideBalancer(), kgo.ConsumeTopics("orders"), kgo.WithContext(life)), 1)
		waiting := w.member(kgo.ServerSideBalancer(), kgo.ConsumeTopics("orders"), kgo.MetadataMaxAge(10*time.Second))
		w.awaitShares(owner, 1, 0)
		crash()
		for n := range 4 {
			coordinator, _ := w.coordinator()
			w.kill(coordinator)
			w.machines[slices.Index(w.machines, coordinator)] = w.start(fmt.Sprint("next", n), 3)
			time.Sleep(30 * time.Second)
		}
		id, _ := waiting.GroupMetadata()
		members := w.described(w.machines[0]).GetMembers()
		w.equal(len(members), 1)
		w.equal(members[0].GetId(), id)
		w.equal(w.consume(waiting, 1)[0], "[one]")
	})
}
