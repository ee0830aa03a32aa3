package archive

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/tree"
)

func keepFor(d time.Duration) metadata.TopicSettings {
	return metadata.TopicSettings{RetentionMillis: proto.Int64(d.Milliseconds())}
}

func (w *world) edit(settings metadata.TopicSettings) {
	_, err := w.meta.EditTopic(w.ctx, w.topicID, settings, nil)
	w.must(err)
}

func TestRetentionGoesByAppendTime(t *testing.T) {
	inWorld(t, keepFor(time.Hour), func(w *world) {
		w.segment(batch.Record{Timestamp: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli()})
		w.tick(30 * time.Minute)
		w.segment(batch.Record{Timestamp: 0})
		w.tick(30 * time.Minute)
		w.equal("the start at the limit", w.topic().Start(0), 0)
		w.tick(time.Second)
		w.equal("the start past the limit", w.topic().Start(0), 1)
		w.verify()

		w.tick(30 * time.Minute)
		w.verify()
		w.equal("segments", w.names("segments/"), []string{})
		topic := w.open(w.etcd).View().Topics[w.topicID]
		w.equal("offsets, as a new agent sees them", []int64{topic.Start(0), topic.Archived(0), topic.Flushed(0)}, []int64{2, 2, 2})
		w.segment(batch.Record{})
		w.equal("the next offset", w.rows(0)[0].Offset, 2)
		w.verify()
	})
}

func TestPacksExpireWithoutBeingArchived(t *testing.T) {
	inWorld(t, keepFor(after/4), func(w *world) {
		w.flushAll(2, 10)
		w.tick(after / 6)
		w.flushAll(2, 10)
		w.tick(after / 6)
		w.equal("the start", w.topic().Start(0), 2)
		w.equal("segments written", w.took("put", "segments/"), []request{})
		w.verify()
		w.equal("packs", len(w.names("packs/")), 1)
	})
}

func TestAGapAloneNeverMovesTheStart(t *testing.T) {
	inWorld(t, keepFor(time.Hour), func(w *world) {
		w.skipTo(100)
		w.tick(2 * time.Hour)
		w.segment(batch.Record{})
		w.tick(time.Minute)
		w.equal("the start", w.topic().Start(0), 0)
		w.tick(time.Hour)
		w.equal("the start", w.topic().Start(0), 101)
		w.verify()
	})
}

func TestALongHistoryExpiresInSteps(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.a.cfg.SegmentBytes = 1
		const old = 2*tree.MaxDrop + 10
		w.segment(w.random(old, 1, 1)...)
		time.Sleep(time.Hour)
		w.segment(w.random(40, 1, 1)...)
		w.edit(keepFor(time.Minute))
		w.tick(0)
		w.equal("the start", w.topic().Start(0), old)
		w.verify()
		w.equal("segments", len(w.names("segments/")), 40)
	})
}

func TestASegmentThatIsAboutToExpireCostsNoRequests(t *testing.T) {
	inWorld(t, keepFor(time.Hour), func(w *world) {
		w.flushAll(1, 1)
		time.Sleep(30 * time.Minute)
		for range 30 {
			w.segment(w.random(1, 1, 1)...)
		}
		w.a.setGrown(w.key(0), false)
		w.tick(31 * time.Minute)
		w.took("", "")
		w.tick(time.Minute)
		w.equal("requests", w.took("", ""), []request{})
		w.equal("the start", w.topic().Start(0), 0)
	})
}

func TestRetentionBySize(t *testing.T) {
	const limit = 1 << 20
	inWorld(t, metadata.TopicSettings{RetentionBytes: proto.Int64(limit)}, func(w *world) {
		for w.topic().Tree(0).Span().Bytes < limit*7/10 {
			w.flush(w.random(50, 10, 1000))
			w.tick(after)
			old := w.serving()[0]
			heir := w.claim(map[string]string{"1": "2", "2": "1"}[old.Lane])
			w.must(w.meta.Move(w.ctx, old, heir, map[segment.Partition]int32{w.key(0): w.topic().GetEpochs()[0] + 1}))
			w.tick(0)
			w.equal("the start below the limit", w.topic().Start(0), 0)
		}
		w.segment(w.random(2000, 10, 1000)...)
		w.tick(0)
		if kept := w.topic().Tree(0).Span().Bytes; kept < limit || kept > limit+limit/4 {
			t.Errorf("%d bytes are kept under a limit of %d", kept, limit)
		}
		w.verify()
	})
}

func TestRaisingRetentionStopsAnExpiryUnderWay(t *testing.T) {
	inWorld(t, keepFor(time.Hour), func(w *world) {
		w.segment(batch.Record{})
		w.onceAt("before commit", func() { w.edit(keepFor(0)) })
		w.tick(2 * time.Hour)
		w.equal("the start", w.topic().Start(0), 0)
		w.verify()
	})
}

func TestATrimLeavesNoRecordBeforeTheStartInAnyFile(t *testing.T) {
	// Twenty segments of three records, and then two packs.
	for _, start := range []int64{1, 3, 31, 59, 60, 61, 63, 66} {
		inWorld(t, metadata.TopicSettings{}, func(w *world) {
			for range 20 {
				w.segment(w.random(3, 10, 10)...)
			}
			w.a.setGrown(w.key(0), false)
			w.flushAll(3, 10)
			w.flushAll(3, 10)
			w.trim(0, start)
			w.verify()
			w.must(w.a.Archive(w.ctx, ""))
			w.verify()
			w.tick(0)
			w.verify()
			w.equal("rows in files", w.topic().Tree(0).Span().Rows, 66-start)
			w.equal("offsets", []int64{w.topic().Start(0), w.topic().Archived(0)}, []int64{start, 66})
		})
	}
}

func TestATrimDuringACommitHolds(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.flushAll(5, 10)
		w.onceAt("before commit", func() { w.trim(0, 2) })
		w.must(w.a.Archive(w.ctx, ""))
		w.equal("offsets", []int64{w.topic().Start(0), w.topic().Archived(0)}, []int64{2, 5})
		w.verify()
	})
}

func TestATrimGivesUpAManifestThatIsLost(t *testing.T) {
	trimPastManifest(t, func(w *world, name string) error { return w.objects.Delete(w.ctx, name) })
}

func TestATrimGivesUpAManifestThatIsTruncated(t *testing.T) {
	trimPastManifest(t, func(w *world, name string) error { return w.objects.Put(w.ctx, name, strings.NewReader("?"), 1) })
}

func trimPastManifest(t *testing.T, spoil func(w *world, name string) error) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.a.cfg.SegmentBytes = 1
		for range 13 {
			w.segment(w.random(1, 10, 10)...)
		}
		root := w.topic().Tree(0).Root
		w.must(spoil(w, root.Name))
		w.flush(w.random(13, 10, 10))
		w.trim(0, root.End-1)
		w.tick(after)
		w.equal("the root, while it has a record", w.topic().Tree(0).Root.Name, root.Name)

		w.trim(0, root.End)
		w.tick(lastDamagedRest)
		w.tick(lastDamagedRest)
		w.requireArchived()
		w.equal("problems", w.a.Problems(), []string{})
		w.equal("orphans", len(w.check()), root.Segments)
	})
}
