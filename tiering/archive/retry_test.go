package archive

import (
	"testing"

	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
)

func TestOneRefusedUploadUndoesNoWork(t *testing.T) {
	inWorld(t, metadata.TopicSettings{Partitions: 6}, func(w *world) {
		w.flushAll(2, 10)
		uploads := 0
		w.setHook(func(step string) error {
			if step == "before upload" {
				if uploads++; uploads%2 == 1 {
					return errInjected
				}
			}
			return nil
		})
		w.must(w.a.Archive(w.ctx, ""))
		w.requireArchived()
		w.equal("GETs of the pack's index and records", len(w.took("get", "packs/")), 2)
		w.verify()
	})
}

func TestRoundsThatKeepFailingStillReachTheLastPartition(t *testing.T) {
	const partitions, perRound = 6, 2
	inWorld(t, metadata.TopicSettings{Partitions: partitions}, func(w *world) {
		w.flushAll(2, 10)
		w.pass(after)
		for range partitions / perRound {
			uploads := 0
			w.setHook(func(step string) error {
				if step == "before upload" {
					if uploads++; uploads > perRound {
						return errInjected
					}
				}
				return nil
			})
			w.flushAll(2, 10)
			w.tick(lastRest)
		}
		if w.topic().Archived(partitions-1) == 0 {
			t.Error("the first partitions' new records went before the last one's old ones")
		}
		w.verify()
	})
}

func TestAPartitionThatLeavesDuringARoundIsNotUploaded(t *testing.T) {
	inWorld(t, metadata.TopicSettings{Partitions: 2}, func(w *world) {
		w.flushAll(2, 10)
		from := w.serving()[0]
		to, err := w.meta.Claim(w.ctx, metadata.Tenure{Lane: "2"}, nil)
		w.must(err)
		w.onceAt("before upload", func() {
			w.must(w.meta.Move(w.ctx, from, metadata.Tenure{Lane: "2", Epoch: to.GetEpoch()}, map[segment.Partition]int32{w.key(1): 2}))
			_, err := w.a.sync(w.ctx)
			w.must(err)
		})
		w.must(w.a.Archive(w.ctx, ""))
		w.equal("archived", []int64{w.topic().Archived(0), w.topic().Archived(1)}, []int64{2, 0})
		w.verify()
	})
}
