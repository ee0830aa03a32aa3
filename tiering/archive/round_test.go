package archive

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/read"
)

func (w *world) flushAll(records, size int) {
	partitions := make([][]batch.Record, w.topic().Partitions())
	for p := range partitions {
		partitions[p] = w.random(records, 10, size)
	}
	w.flush(partitions...)
}

func (w *world) requireArchived() {
	w.Helper()
	topic := w.topic()
	for p := range topic.Partitions() {
		w.equal(fmt.Sprint("the archived end of partition ", p), topic.Archived(p), topic.Flushed(p))
	}
}

func TestPacksBecomeSegmentsWhenTheyAreDue(t *testing.T) {
	inWorld(t, metadata.TopicSettings{Partitions: 3}, func(w *world) {
		w.flushAll(5, 100)
		w.tick(after / 2)
		w.flush(nil, []batch.Record{{Timestamp: batch.NoTimestamp}, {Key: []byte{}, Value: []byte{}}})
		w.equal("early requests", w.took("", ""), []request{})
		w.tick(after / 2)
		w.requireArchived()
		w.verify()
		w.equal("segments", len(w.names("segments/")), 3)

		// The lane's checkpoint is all that is left of its packs.
		v := w.view()
		w.equal("packs", w.names("packs/"), []string{v.Lanes["1"].GetCheckpoint().GetName()})
		w.equal("ranges", len(v.Packs[w.names("packs/")[0]].GetTopics()), 0)
		reader := read.New(w.objects, clusterID, 0)
		defer reader.Close()
		checkpoint, err := reader.Checkpoint(w.ctx, metadata.PackRef(v.Lanes["1"].GetCheckpoint()))
		w.must(err)
		w.equal("the checkpoint", string(checkpoint), "checkpoint")

		w.took("", "")
		w.tick(time.Hour)
		w.equal("idle requests", w.took("", ""), []request{})
		w.equal("idle changes", w.view().Head, v.Head)
		w.flushAll(1, 1)
		w.verify()
	})
}

func TestACheckpointThatMovesNeverHidesAFlush(t *testing.T) {
	for _, step := range []string{"before upload", "before commit"} {
		for _, newOwner := range []bool{false, true} {
			inWorld(t, metadata.TopicSettings{}, func(w *world) {
				if w.segment(w.random(1, 1, 1)...); newOwner {
					w.claim("1")
				}
				w.onceAt(step, func() { w.flushAll(1, 1) })
				w.must(w.a.Sweep(w.ctx))
				v := w.view()
				w.equal("ranges of the newest pack", len(v.Packs[v.Lanes["1"].GetCheckpoint().GetName()].GetTopics()), 1)
				w.check()
			})
		}
	}
}

func TestAClosedLaneKeepsNoRecords(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.flushAll(3, 10)
		old, heir := w.serving()[0], w.claim("2")
		w.must(w.meta.Move(w.ctx, old, heir, map[segment.Partition]int32{w.key(0): 2}))
		w.must(w.meta.CloseLane(w.ctx, old))
		w.must(w.a.Archive(w.ctx, ""))
		w.must(w.a.Sweep(w.ctx))
		w.verify()
		for _, pack := range w.view().Packs {
			w.equal("ranges", len(pack.GetTopics()), 0)
		}
	})
}

func TestEachPackIsReadOnceInLargeRangesThroughScratchFiles(t *testing.T) {
	const packs, partitions, windows = 6, 40, 4
	inWorld(t, metadata.TopicSettings{Partitions: partitions}, func(w *world) {
		var stored int64
		for range packs {
			w.flushAll(4, 16<<10)
		}
		for _, pack := range w.view().Packs {
			stored += pack.GetObject().GetSize()
		}
		w.a.cfg.ScratchDir, w.a.cfg.StageBytes = t.TempDir(), stored/windows+1<<17
		w.must(w.a.Archive(w.ctx, ""))
		gets := w.took("get", "packs/")
		var fetched int64
		for _, get := range gets {
			fetched += get.size
		}
		// A block that two windows share is read for both.
		if len(gets) > packs*(1+windows) || fetched > stored+packs*(windows-1)*(256<<10+64<<10) {
			t.Errorf("%d requests fetched %d bytes of %d", len(gets), fetched, stored)
		}
		w.requireArchived()
		w.verify()
		files, err := os.ReadDir(w.a.cfg.ScratchDir)
		w.must(err)
		w.equal("files left", len(files), 0)
	})
}

func TestSegmentsAreCutAtTheirSize(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.a.cfg.SegmentBytes, w.a.cfg.MemoryBytes, w.a.cfg.ScratchDir = 256<<10, 256<<10, t.TempDir()
		w.segment(w.random(800, 10, 1000)...)
		refs := w.segments(0)
		if len(refs) < 3 || len(refs) > 5 {
			t.Errorf("800 kB made %d segments", len(refs))
		}
		// The small last one will lie between full ones, and never be merged.
		w.equal("segments with the storage class", len(w.took("put lasting", "segments/")), len(refs))
		w.verify()
	})
}

func TestTheWidestTopicIsArchivedTrimmedAndDeleted(t *testing.T) {
	const partitions = 10_000
	inWorld(t, metadata.TopicSettings{Partitions: partitions}, func(w *world) {
		// Gaps need no objects, which would only make this slow; some partitions do get records.
		w.skipTo(5)
		w.flush(w.random(2, 1, 1), w.random(2, 1, 1))
		w.must(w.a.Archive(w.ctx, ""))
		w.requireArchived()
		starts := map[int32]int64{}
		for p := range int32(partitions) {
			starts[p] = 5
		}
		topic, err := w.meta.Trim(w.ctx, w.topicID, starts)
		w.must(err)
		w.equal("the last start", topic.Start(partitions-1), 5)
		w.must(w.a.expireDue(w.ctx))
		w.equal("the last tree", w.topic().Tree(partitions-1).Extents(), []segment.Extent{})
		w.must(w.meta.DeleteTopic(w.ctx, w.topicID))
		w.must(w.a.Sweep(w.ctx))
		w.verify()
		left, _, err := w.etcd.List(w.ctx, "map/archives/")
		w.must(err)
		w.equal("what is left", fmt.Sprint(len(left), len(w.view().Deleted), len(w.names("segments/"))), "0 0 0")
	})
}

func TestOffsetsPass32Bits(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		for _, edge := range []int64{1 << 31, 1 << 32} {
			w.skipTo(edge - 7)
			for range minInputs {
				w.segment(w.random(3, 10, 10)...)
			}
			w.tick(0)
			w.verify()
		}
		if n := len(w.segments(0)); n >= minInputs {
			t.Errorf("%d segments are left", n)
		}
	})
}

// A write fails, or takes effect and then fails, or the archiver dies there. Whichever it is, the
// log stays whole, the work gets done, and what is left over can be told from its name.
func TestAFailureAtAnyStepLosesNothing(t *testing.T) {
	for _, dies := range []bool{false, true} {
		for n, reached := 0, true; reached; n++ {
			inWorld(t, metadata.TopicSettings{Partitions: 2}, func(w *world) {
				for range minInputs - 1 {
					w.segment(w.random(2, 10, 10)...)
				}
				w.flushAll(2, 10)
				w.trim(1, 1)
				life, seen := w.ctx, 0
				var die context.CancelFunc
				w.ctx, die = context.WithCancel(life)
				defer die()
				w.setHook(func(string) error {
					if seen++; seen != n+1 {
						return nil
					}
					if dies {
						die()
					}
					return errInjected
				})
				w.tick(after)
				w.setHook(nil)
				w.ctx, reached = life, seen > n
				if w.check(); dies {
					w.claim("1")
				}
				w.flushAll(2, 10)
				w.tick(after)
				w.requireArchived()
				w.equal("problems", w.a.Problems(), []string{})
				for _, orphan := range w.check() {
					name, ok := metadata.ParseArchiveName(orphan)
					if ok && name.Version > w.topic().Archive(name.Partition.Index).GetVersion() && name.Tenure == w.serving()[0] {
						t.Errorf("after a failure at step %d, %s may still be committed", n, orphan)
					}
				}
			})
		}
	}
}

func TestACommitFailsOnceItsInputsAreNotCurrent(t *testing.T) {
	overtakers := map[string]func(w *world){
		"the lane is claimed": func(w *world) { w.claim("1") },
		"the partition moves": func(w *world) {
			w.must(w.meta.Move(w.ctx, w.serving()[0], w.claim("2"), map[segment.Partition]int32{w.key(0): 2}))
		},
		"the topic is deleted": func(w *world) { w.must(w.meta.DeleteTopic(w.ctx, w.topicID)) },
		"another commit lands": func(w *world) {
			cfg := w.a.cfg
			cfg.Meta, cfg.Bucket = w.meta, w.objects
			w.must(New(cfg).Archive(w.ctx, ""))
		},
	}
	for name, overtake := range overtakers {
		t.Run(name, func(t *testing.T) {
			inWorld(t, metadata.TopicSettings{}, func(w *world) {
				w.flushAll(3, 10)
				var paused []string
				w.onceAt("before commit", func() {
					paused = w.names("segments/")
					overtake(w)
				})
				w.must(w.a.Archive(w.ctx, ""))
				w.equal("orphans", w.check(), paused)
			})
		})
	}
}

func (w *world) damage(name string, offset int) (repair func()) {
	data, err := w.objects.Get(w.ctx, name, 1<<30)
	w.must(err)
	put := func() {
		data[offset] ^= 1
		w.must(w.objects.Put(w.ctx, name, bytes.NewReader(data), int64(len(data))))
	}
	put()
	return put
}

func (w *world) requireProblem(words ...string) {
	w.Helper()
	problems := w.a.Problems()
	for _, word := range words {
		if len(problems) != 1 || !strings.Contains(problems[0], word) {
			w.Fatalf("the problems are %q; want one with %q", problems, word)
		}
	}
}

func TestADamagedPackStopsOnlyItsPartition(t *testing.T) {
	for _, how := range []string{"flipped", "missing", "truncated", "trimmed"} {
		t.Run(how, func(t *testing.T) {
			inWorld(t, metadata.TopicSettings{Partitions: 2}, func(w *world) {
				w.flushAll(2, 10)
				w.flush(w.random(3, 1, 10))
				name := w.names("packs/")[1]
				w.flushAll(2, 10)
				repair := w.damage(name, 5)
				switch how {
				case "missing":
					w.must(w.objects.Delete(w.ctx, name))
				case "truncated":
					w.must(w.objects.Put(w.ctx, name, strings.NewReader("?"), 1))
				}
				if err := w.a.Archive(w.ctx, ""); apierr.CodeOf(err) != apierr.Damaged || !strings.Contains(err.Error(), name) {
					t.Fatalf("got %v", err)
				}
				w.flushAll(2, 10)
				w.tick(after)
				w.equal("archived ends", []int64{w.topic().Archived(0), w.topic().Archived(1)}, []int64{2, 6})
				w.requireProblem(`partition 0 of topic "orders"`, name, "offsets 2 to 4")

				if how == "trimmed" {
					w.trim(0, 5)
				} else {
					repair()
				}
				w.tick(lastDamagedRest)
				w.requireArchived()
				w.equal("problems", w.a.Problems(), []string{})
				w.verify()
			})
		})
	}
}

func TestABucketThatRefusesIsReportedAndOutlasted(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.setHook(func(string) error { return errInjected })
		w.flushAll(2, 10)
		w.tick(after)
		w.equal("problems at first", w.a.Problems(), []string{})
		w.tick(reportAfter)
		w.requireProblem("can't archive", errInjected.Error())
		w.setHook(nil)
		w.tick(lastRest)
		w.requireArchived()
		w.equal("problems", w.a.Problems(), []string{})
		w.verify()
	})
}

func TestTheArchiverYieldsOnlyWhileItsBacklogIsWithinBounds(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.a.cfg.Busy = func() bool { return true }
		rested := func() bool {
			pacer := w.a.newPacer()
			time.Sleep(time.Millisecond)
			began := time.Now()
			w.must(pacer.step(w.ctx, sliceBytes))
			return time.Since(began) > 0
		}
		w.setHook(func(string) error { return errInjected })
		w.flushAll(1, 1)
		w.tick(after)
		w.equal("it rests with a fresh backlog", rested(), true)
		done := w.a.hurry()
		w.equal("it rests while a caller waits", rested(), false)
		done()
		w.tick(after)
		w.equal("it rests with an old backlog", rested(), false)
	})
}
