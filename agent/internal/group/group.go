// Package group is a coordinator's logic for one group: who its members are, which partitions each
// may read, and whose commits count. It does no I/O and reads no clock.
//
// A partition changes hands in three steps. The coordinator revokes it, the member releases it (or
// leaves, or is expelled), and only then is it granted to another. The caller works in rounds:
//
//	apply calls, and Expire;  store Changes
//	Reconcile;                store Changes
//	answer
//
// The first half frees partitions and the second grants free ones, so whatever part of either is
// stored before a crash, no partition has two owners.
package group

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
)

// MaxMembers is how many members a group may have.
const MaxMembers = 1000

// Partition is one partition of one topic.
type Partition struct {
	TopicID string
	Index   int32
}

func (p Partition) compare(q Partition) int {
	return cmp.Or(cmp.Compare(p.TopicID, q.TopicID), cmp.Compare(p.Index, q.Index))
}

// Topic is a topic that exists, and that the group reads.
type Topic struct {
	ID         string
	Partitions int32
}

// Settings is what the metadata says of a group.
type Settings struct {
	Version   int64
	Exclusive bool
	Filtered  bool
	// Topics is keyed by name.
	Topics map[string]Topic
}

// Group belongs to one goroutine.
type Group struct {
	name     string
	settings Settings
	// since is when the last coordinator can renew no more sessions.
	since time.Time
	// epoch is the highest that any member has had.
	epoch   int64
	members map[string]*member
	// Invariant: owners[p] == m exactly if m.grants has p.
	owners map[Partition]*member
	// target says who should have each partition. It is not stored: a new coordinator plans from the grants.
	target map[Partition]*member
	// replan says that target is out of date; unsettled, that Reconcile may have something to do.
	replan, unsettled bool
	// roll counts the roll calls.
	roll int64
	// stage is where classic members stood at the last Reconcile.
	stage stage

	// cursors is keyed by topic id. A cursor is replaced, never changed.
	cursors      map[string]map[int32]*storedpb.Cursor
	dirtyCursors map[string][]int32
	dirtyMembers map[string]bool
}

// New takes over a stored group. Every session, and every release that is due, goes on at since from what is stored of it.
func New(name string, epoch int64, stored []*storedpb.GroupMember, since time.Time) *Group {
	g := &Group{
		name: name, since: since, epoch: epoch, members: map[string]*member{}, owners: map[Partition]*member{}, target: map[Partition]*member{},
		replan: true, unsettled: true,
		cursors: map[string]map[int32]*storedpb.Cursor{}, dirtyCursors: map[string][]int32{}, dirtyMembers: map[string]bool{},
	}
	for _, record := range stored {
		m := newMember(record, since)
		m.inherit(record, since)
		g.members[m.GetId()] = m
		if m.GetRollCall() && !m.GetSettled() {
			g.roll, m.called = 1, 1
		}
		for p, held := range m.grants {
			if g.owners[p] = m; held.revoked == 0 {
				g.target[p] = m
			}
		}
	}
	return g
}

// Configure follows the metadata. It must come before the first call.
func (g *Group) Configure(s Settings) {
	if s.Version == g.settings.Version && maps.Equal(s.Topics, g.settings.Topics) {
		return
	}
	g.settings, g.replan, g.unsettled = s, true, true
	read := map[string]bool{}
	for _, topic := range s.Topics {
		read[topic.ID] = true
	}
	maps.DeleteFunc(g.cursors, func(id string, _ map[int32]*storedpb.Cursor) bool { return !read[id] })
}

// Size is how many members there are.
func (g *Group) Size() int { return len(g.members) }

// Changes returns what must be stored before anybody is told of it. It is valid until the next call.
func (g *Group) Changes() metadata.GroupChanges {
	changes := metadata.GroupChanges{MemberEpoch: g.epoch, Members: map[string]*storedpb.GroupMember{}, Cursors: map[string]metadata.CursorChanges{}}
	for id := range g.dirtyMembers {
		if changes.Members[id] = nil; g.members[id] != nil {
			changes.Members[id] = g.members[id].record()
		}
	}
	for id, changed := range g.dirtyCursors {
		changes.Cursors[id] = metadata.CursorChanges{All: g.cursors[id], Changed: changed}
	}
	clear(g.dirtyMembers)
	clear(g.dirtyCursors)
	return changes
}

// advance gives a member a new epoch.
func (g *Group) advance(m *member) {
	g.epoch++
	m.Epoch, g.dirtyMembers[m.GetId()] = g.epoch, true
}

// bySeniority returns the members, the one that joined first at the front.
func (g *Group) bySeniority() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.GetJoined(), b.GetJoined()) })
}

// topicOf returns the topic that an interest stands for, if the group reads it.
func (g *Group) topicOf(interest *storedpb.Interest) (Topic, bool) {
	topic, ok := g.settings.Topics[interest.GetTopic()]
	return topic, ok && cmp.Or(interest.GetTopicId(), topic.ID) == topic.ID
}
