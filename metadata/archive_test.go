package metadata

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment"
)

// archived is the first change to partition 0: it covers the offsets up to 5, and replaces an object.
func archived(topic string) []ArchiveChange {
	tree := segment.Tree{Newest: []segment.SegmentRef{segment.Gap(0, 5)}}
	return []ArchiveChange{{Next: &storedpb.Archive{TopicId: topic, End: 5, Tree: tree.Marshal(), Version: 1, Token: "mine"}, Replaced: []string{"old"}}}
}

func (w *world) commitArchive(s *Store) error {
	refused, err := s.CommitArchives(w.ctx, lane1, archived(w.topic))
	if err != nil {
		return err
	}
	return refused[0]
}

func (w *world) count(prefix string) int {
	pairs, _, err := w.etcd.List(w.ctx, testPrefix+prefix)
	w.check(err)
	return len(pairs)
}

func flushTwice(w *world) {
	w.check(w.other.CommitPack(w.ctx, lane1, pack(1, w.topic, 0, 5)))
	w.check(w.other.CommitPack(w.ctx, lane1, pack(2, w.topic, 5, 5)))
}

// A collector takes each of these as proof that the commit's objects are orphans.
func TestALateCommitOfAnArchiveNeverLands(t *testing.T) {
	for name, meanwhile := range map[string]func(*world){
		"another commit": func(w *world) { w.check(w.commitArchive(w.other)) },
		"a new epoch":    func(w *world) { w.ok(w.other.Claim(w.ctx, lane1, agentB)) },
		"a deletion":     func(w *world) { w.check(w.other.DeleteTopic(w.ctx, w.topic)) },
		"a move": func(w *world) {
			w.check(w.other.Move(w.ctx, lane1, lane2, map[segment.Partition]int32{{Topic: w.topic}: 2}))
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			w := newWorld(t)
			flushTwice(w)
			ctx, giveUp := context.WithCancel(w.ctx)
			defer giveUp()
			var late func() bool
			w.link.trapNext(func(deliver func() bool) { late = deliver; giveUp() })
			w.equal(last(w.s.CommitArchives(ctx, lane1, archived(w.topic))) != nil, true)
			meanwhile(w)
			w.equal(late(), false)
		})
	}
}

func TestAPackIsKeptUntilAllOfItIsArchived(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		flushTwice(w)
		w.ok(w.s.Trim(w.ctx, w.topic, map[int32]int64{0: 4}))
		w.check(w.s.RetirePacks(w.ctx, []string{"packs/1/001.pack"}))
		w.equal([]int{len(w.view().Packs), w.count(garbagePrefix)}, "[2 0]")
	})
}

func FuzzParseArchiveName(f *testing.F) {
	name := ArchiveName{Partition: segment.Partition{Topic: "6f1c1a52-3b0e-4f57-9d0a-0c5f4c1f7e11", Index: 9999}, Start: 1 << 32, End: 1 << 62, Tenure: lane1, Version: 7}
	for _, name.Manifest = range []bool{false, true} {
		if got, ok := ParseArchiveName(name.New()); !ok || got != name {
			f.Fatalf("%+v reads back as %+v", name, got)
		}
		f.Add(name.New())
	}
	f.Fuzz(func(t *testing.T, text string) {
		if name, ok := ParseArchiveName(text); ok {
			if again, ok := ParseArchiveName(name.New()); !ok || again != name {
				t.Fatalf("%q is %+v, which reads back as %+v", text, name, again)
			}
		}
	})
}
