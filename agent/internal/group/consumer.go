package group

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

const (
	// MaxKafkaTopics is how many topics Kafka clients may give a group.
	MaxKafkaTopics = 1000
	// MaxMemberPartitions keeps a member's record within one transaction.
	MaxMemberPartitions = 100_000
	maxPatternBytes     = 4 << 10
)

// CompilePattern returns an expression that matches the whole of a topic's name.
func CompilePattern(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, apierr.New(apierr.Invalid, "a pattern of topics has at most %d bytes, not %d", maxPatternBytes, len(pattern))
	}
	// Alone first, since a stray bracket could pair with those around it.
	compiled, err := regexp.Compile(pattern)
	if err == nil {
		compiled, err = regexp.Compile("^(?:" + pattern + ")$")
	}
	if err != nil {
		return nil, apierr.New(apierr.Invalid, "the pattern of topics is not valid RE2: %v", err)
	}
	return compiled, nil
}

// Beat takes a heartbeat of the consumer protocol. topics has every topic's name, and how many partitions it has.
func (g *Group) Beat(call *peerpb.KafkaCall, topics iter.Seq2[string, int32], now time.Time) error {
	beat, epoch := call.GetBeat(), call.GetEpoch()
	if err := g.admits(Consumer); err != nil {
		return err
	}
	if epoch == 0 {
		if err := g.joinConsumer(beat.GetMember(), now); err != nil {
			return err
		}
	}
	m, err := g.caller(call, Consumer)
	if err != nil {
		return err
	}
	if epoch != 0 && (epoch < m.GetJoined() || epoch > m.GetEpoch()) {
		return deny(peerpb.Denial_DENIAL_WRONG_EPOCH, "member %q of group %q is at epoch %d, and never was at %d", m.GetId(), g.name, m.GetEpoch(), epoch)
	}
	if err := g.subscribe(m, beat, topics); err != nil {
		g.remove(m)
		return err
	}
	holding := Holding(beat.GetHolding().GetTopics())
	g.renew(m, now)
	m.seen = max(m.seen, epoch)
	g.release(m, func(p Partition, held grant) bool {
		// A member says nothing of a partition that came and went between two of its heartbeats. But this one
		// may have been overtaken, by one which shows that the member did hear of it.
		unseen := held.since > m.seen
		return held.revoked != 0 && (unseen || held.revoked <= epoch && beat.GetHolding() != nil && !holding[p])
	})
	return nil
}

// Holding returns the partitions of assignments.
func Holding(assignments []*siltv1.Assignment) map[Partition]bool {
	holding := map[Partition]bool{}
	for _, topic := range assignments {
		for _, p := range topic.GetPartitions() {
			holding[Partition{topic.GetTopicId(), p}] = true
		}
	}
	return holding
}

func (g *Group) joinConsumer(record *storedpb.GroupMember, now time.Time) error {
	if m := g.members[record.GetId()]; m != nil && !m.GetAway() {
		g.remove(m) // It has dropped its partitions.
	}
	switch err := g.Join(record, now); {
	case err == nil:
		return nil
	case apierr.CodeOf(err) == apierr.Exists:
		return deny(peerpb.Denial_DENIAL_INSTANCE_IN_USE, "%v", err)
	default:
		return deny(peerpb.Denial_DENIAL_FULL, "%v", err)
	}
}

// subscribe brings a member's interests up to date with what it asks for, and with the topics that there are.
func (g *Group) subscribe(m *member, beat *peerpb.ConsumerBeat, topics iter.Seq2[string, int32]) (err error) {
	wanted := proto.CloneOf(m.GetConsumer())
	if beat.GetTopics() != nil {
		wanted.Topics = slices.Compact(slices.Sorted(slices.Values(beat.GetTopics().GetNames())))
	}
	if beat.Ranges != nil {
		wanted.Ranges = beat.GetRanges()
	}
	if beat.Pattern != nil {
		wanted.Pattern, m.pattern = beat.GetPattern(), nil
	}
	if m.pattern == nil && wanted.GetPattern() != "" {
		if m.pattern, err = CompilePattern(wanted.GetPattern()); err != nil {
			return err
		}
	}
	if wanted.Prefixes = nil; m.pattern != nil {
		wanted.Prefixes = beat.GetPrefixes()
	}
	matches := func(name string) bool {
		return slices.ContainsFunc(wanted.GetPrefixes(), func(prefix string) bool { return strings.HasPrefix(name, prefix) }) && m.pattern.MatchString(name)
	}
	var names []string
	partitions := 0
	for name, n := range topics {
		if _, listed := slices.BinarySearch(wanted.GetTopics(), name); listed || matches(name) {
			names, partitions = append(names, name), partitions+int(n)
		}
	}
	if n := max(len(names), len(wanted.GetTopics())); n > MaxKafkaTopics || partitions > MaxMemberPartitions {
		return apierr.New(apierr.Invalid, "a member may read %d topics with %d partitions, and this one asks for %d with %d", MaxKafkaTopics, MaxMemberPartitions, n, partitions)
	}
	slices.Sort(names)
	same := func(name string, i *storedpb.Interest) bool { return name == i.GetTopic() }
	if proto.Equal(wanted, m.GetConsumer()) && slices.EqualFunc(names, m.GetInterests(), same) {
		return nil
	}
	m.Consumer, m.Interests = wanted, nil
	for _, name := range names {
		m.Interests = append(m.Interests, &storedpb.Interest{Topic: name})
	}
	g.dirtyMembers[m.GetId()], g.replan, g.unsettled = true, true, true
	return nil
}

// Beaten returns the answer to a beat.
func (g *Group) Beaten(call *peerpb.KafkaCall) (*siltv1.Membership, error) {
	m, err := g.caller(call, Consumer)
	if err != nil {
		return nil, err
	}
	return g.Membership(m.GetId()), nil
}
