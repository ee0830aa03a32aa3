package archive

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
)

func TestMergingRewritesEachByteAFewTimesAndLeavesFewSegments(t *testing.T) {
	const target = 128 << 20
	p := policy{segmentBytes: target, segmentMillis: math.MaxInt64}
	chance := rand.New(rand.NewPCG(1, 2))
	sizes := map[string]func() int64{
		"tiny": func() int64 { return 2 << 10 }, "small": func() int64 { return 1 << 20 }, "a third": func() int64 { return target / 3 },
		"mixed": func() int64 { return 1 << (10 + chance.IntN(17)) },
	}
	for name, size := range sizes {
		var refs []segment.SegmentRef
		var end, written, settled int64
		for range 100_000 {
			n := size()
			refs, end = append(refs, segment.SegmentRef{Span: segment.Span{Start: end, End: end + n, Rows: n, Bytes: n}}), end+n
			for more := true; more; {
				run, done := p.pickMerge(refs[:min(len(refs), maxInputs)])
				kept := done
				if more = run != nil || done > 0; run != nil {
					i := slices.Index(refs, run[0])
					_, span := extentsOf(run)
					if done > 0 && done > i {
						kept = i + 1
					}
					refs, written = slices.Replace(refs, i, i+len(run), segment.SegmentRef{Span: span}), written+span.Bytes
				}
				refs, settled = refs[kept:], settled+int64(kept)
			}
		}
		if times := float64(written) / float64(end); times > 8 || len(refs) >= maxInputs || settled > 3*end/target {
			t.Errorf("%s: each byte was rewritten %.1f times, and %d bytes are in %d and %d segments", name, times, end, settled, len(refs))
		}
	}
}

func TestSmallSegmentsAreMerged(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		for range minInputs - 1 {
			w.segment(w.random(2, 10, 10)...)
			w.tick(0)
		}
		w.equal("uploads with the storage class", len(w.took("put lasting", "")), 0)
		for range 100 {
			w.segment(w.random(2, 10, 10)...)
		}
		w.tick(0)
		w.verify()
		if n := len(w.segments(0)); n >= minInputs || len(w.took("put lasting", "segments/")) == 0 {
			t.Errorf("%d segments are left", n)
		}
	})
}

func TestMergingNeverDelaysRetentionByMuch(t *testing.T) {
	inWorld(t, keepFor(8*time.Hour), func(w *world) {
		for range 60 {
			w.flushAll(1, 10)
			w.tick(10 * time.Minute)
		}
		w.verify()
		if age := w.now().Sub(time.UnixMilli(w.rows(0)[0].AppendTime)); age < 8*time.Hour-10*time.Minute || age > 9*time.Hour || len(w.segments(0)) > 16 {
			t.Errorf("the oldest record is %s old, in the first of %d segments", age, len(w.segments(0)))
		}
	})
}

func TestADamagedSegmentStopsOnlyItsMerge(t *testing.T) {
	inWorld(t, metadata.TopicSettings{Partitions: 2}, func(w *world) {
		for range minInputs {
			w.flushAll(2, 10)
			w.must(w.a.Archive(w.ctx, ""))
		}
		name := w.segments(0)[1].Name
		repair := w.damage(name, 20)
		w.flushAll(2, 10)
		w.tick(after)
		w.requireArchived()
		w.requireProblem("can't merge partition 0", name)
		w.equal("segments", []int{len(w.segments(0)), len(w.segments(1))}, []int{minInputs + 1, 1})
		repair()
		w.tick(lastDamagedRest)
		w.equal("segments", len(w.segments(0)), 1)
		w.verify()
	})
}

func (w *world) forgetSuperseded() {
	newest := map[string]int64{}
	for _, row := range w.log[0] {
		newest[string(row.Key)] = row.Offset
	}
	w.forget(func(_ int32, row segment.Row) bool { return row.Key != nil && newest[string(row.Key)] > row.Offset })
}

var compacted = metadata.TopicSettings{Compact: proto.Bool(true)}

func record(key, value string) batch.Record {
	return batch.Record{Key: []byte(key), Value: []byte(value)}
}

func TestCompactionKeepsTheNewestOfEachKeyWithASmallTable(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.a.cfg.SegmentBytes, w.a.cfg.MemoryBytes = 16<<10, 2*keyBytes*100
		for range 15 {
			w.segment(append(w.random(100, 500, 100), batch.Record{Value: []byte("no key")})...)
		}
		w.tick(0)
		w.verify()
		ps, err := w.a.planPass(w.ctx, slices.Collect(w.a.owned(w.view(), ""))[0], w.topic().Archived(0))
		w.must(err)
		w.equal("keys in a full table", len(ps.newest), 101)

		w.edit(compacted)
		w.tick(0)
		w.forgetSuperseded()
		w.verify()
		w.equal("offsets", []int64{w.topic().Start(0), w.topic().Flushed(0)}, []int64{0, 15 * 101})
		w.took("", "")
		w.tick(48 * time.Hour)
		w.equal("idle requests", w.took("", ""), []request{})
	})
}

func TestATombstoneStaysForADay(t *testing.T) {
	inWorld(t, compacted, func(w *world) {
		w.segment(record("a", "1"), record("b", "1"), record("c", ""))
		w.segment(batch.Record{Key: []byte("a")})
		w.tick(0)
		w.forgetSuperseded()
		w.verify()
		w.pass(23 * time.Hour)
		w.segment(batch.Record{Key: []byte("b")})
		w.tick(0)
		w.forgetSuperseded()
		w.verify()
		for _, key := range []string{"a", "b"} {
			w.tick(24 * time.Hour)
			w.forget(func(_ int32, row segment.Row) bool { return string(row.Key) == key })
			w.verify()
		}
		w.equal("the rest", len(w.rows(0)), 1)
		w.equal("the start", w.topic().Start(0), 0)
	})
}

func TestACompactionThatIsCutShortRevivesNoKey(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		inWorld(t, compacted, func(w *world) {
			w.a.cfg.SegmentBytes = 1
			w.segment(record("a", "1"), record("b", "1"), record("a", "2"), batch.Record{Key: []byte("a")}, record("b", "2"))
			seen := 0
			ctx, die := context.WithCancel(w.ctx)
			defer die()
			w.setHook(func(string) error {
				if seen++; seen > n {
					die()
				}
				return ctx.Err()
			})
			w.a.rewriteDue(ctx)
			w.setHook(nil)
			reached = seen > n
			for range 3 {
				state := map[string]string{}
				for _, row := range w.rows(0) {
					state[string(row.Key)] = string(row.Value)
				}
				w.equal("what a reader makes of it", state["a"]+","+state["b"], ",2")
				w.tick(25 * time.Hour)
			}
			w.forget(func(_ int32, row segment.Row) bool { return row.Offset != 4 })
			w.check()
		})
	}
}

func TestALargeCompactedPartitionWaitsForEnoughNews(t *testing.T) {
	inWorld(t, compacted, func(w *world) {
		w.segment(w.random(300, 1<<30, 4000)...)
		w.tick(0)
		w.segment(w.log[0][0].Record)
		w.tick(time.Hour)
		w.verify()
		w.tick(24 * time.Hour)
		w.forgetSuperseded()
		w.equal("records", len(w.log[0]), 300)
		w.verify()
	})
}

func TestEndingCompactionStopsAPassUnderWay(t *testing.T) {
	inWorld(t, compacted, func(w *world) {
		w.segment(record("a", "1"), record("a", "2"))
		w.must(w.a.Sweep(w.ctx))
		w.onceAt("before commit", func() { w.edit(metadata.TopicSettings{Compact: proto.Bool(false)}) })
		w.tick(0)
		w.equal("orphans", len(w.check()), 1)
	})
}

func TestEraseLeavesNoCopyAndChangesNoOffset(t *testing.T) {
	for _, key := range []string{"secret", ""} {
		inWorld(t, metadata.TopicSettings{Partitions: 3}, func(w *world) {
			others := func() []batch.Record { return append(w.random(2, 10, 10), batch.Record{}) }
			for i := range 30 {
				if w.segment(others()...); i%10 == 0 {
					w.segment(append(others(), record(key, "in a segment"))...)
				}
			}
			w.segment(record(key, "alone"))
			w.flush(nil, append(others(), record(key, "in a pack"), record(key, "too")))
			w.trim(0, 4)
			before := w.topic()

			erased, err := w.a.Erase(w.ctx, w.topicID, []byte(key))
			w.must(err)
			w.equal("the report", erased, Erased{Partitions: []int32{0, 1, 2}, Records: 6, Segments: 5})
			w.must(w.a.Sweep(w.ctx))
			w.forget(func(_ int32, row segment.Row) bool { return row.Key != nil && string(row.Key) == key })
			w.verify()
			for p := range int32(3) {
				w.equal("the end", w.topic().Flushed(p), before.Flushed(p))
				if w.topic().Archive(p).GetVersion() <= before.Archive(p).GetVersion() {
					t.Errorf("an earlier upload for partition %d may still be committed", p)
				}
				w.requireNoKeyInFiles(p, key)
			}
			for _, pack := range w.view().Packs {
				w.equal("ranges in packs", len(pack.GetTopics()), 0)
			}
		})
	}
}

// requireNoKeyInFiles also looks before the start.
func (w *world) requireNoKeyInFiles(p int32, key string) {
	reader := w.a.newReader()
	defer reader.Close()
	extents, span := extentsOf(w.segments(p))
	for row, err := range reader.Rows(w.ctx, w.key(p), extents, span.Start, span.End) {
		if w.must(err); row.Key != nil && bytes.Equal(row.Key, []byte(key)) {
			w.Errorf("offset %d of partition %d has the key", row.Offset, p)
		}
	}
}

func TestEraseDoesNotClaimAPartitionThatMoved(t *testing.T) {
	inWorld(t, metadata.TopicSettings{Partitions: 2}, func(w *world) {
		w.flush([]batch.Record{record("secret", "1")}, []batch.Record{record("secret", "2")})
		w.must(w.a.Archive(w.ctx, ""))
		mine := w.serving()
		other := w.claim("2")
		w.tenures = mine
		w.onceAt("before commit", func() { w.must(w.meta.Move(w.ctx, mine[0], other, map[segment.Partition]int32{w.key(0): 2})) })
		erased, err := w.a.Erase(w.ctx, w.topicID, []byte("secret"))
		w.must(err)
		w.equal("the report", erased, Erased{Partitions: []int32{1}, Records: 1, Segments: 1})
	})
}

func TestEverythingAtOnce(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			inWorld(t, metadata.TopicSettings{Partitions: 2, RetentionMillis: proto.Int64(40 * after.Milliseconds())}, func(w *world) {
				w.chance, w.a.cfg.SegmentBytes = rand.New(rand.NewPCG(seed, 0)), 8<<10
				ctx, stop := context.WithCancel(w.ctx)
				done := make(chan struct{})
				go func() { w.a.Run(ctx); close(done) }()
				faults := rand.New(rand.NewPCG(seed, 1))
				w.setHook(func(string) error {
					w.mu.Lock()
					fail, delay := faults.IntN(10) == 0, time.Duration(faults.IntN(3000))*time.Millisecond
					w.mu.Unlock()
					if time.Sleep(delay); fail {
						return errInjected
					}
					return nil
				})
				floor := int64(0)
				for range 100 {
					w.flushAll(1+w.chance.IntN(5), 200)
					switch w.chance.IntN(20) {
					case 0:
						floor = max(floor, w.chance.Int64N(w.topic().Flushed(0)+1))
						w.trim(0, floor)
					case 1:
						w.claim("1")
					case 2:
						w.skipTo(max(w.topic().Flushed(0), w.topic().Flushed(1)) + 10)
					case 3:
						for erased := (Erased{}); len(erased.Partitions) < 2; {
							erased, _ = w.a.Erase(w.ctx, w.topicID, []byte("k3"))
						}
						w.forget(func(_ int32, row segment.Row) bool { return string(row.Key) == "k3" })
					}
					time.Sleep(time.Duration(w.chance.Int64N(int64(after))))
					w.collect()
				}
				stop()
				<-done
				w.check()
				for p, rows := range w.log {
					for _, row := range rows {
						young := time.Since(time.UnixMilli(row.AppendTime)) < 40*after
						if young && row.Offset < w.topic().Start(p) && (p != 0 || row.Offset >= floor) {
							t.Fatalf("offset %d of partition %d was removed too early", row.Offset, p)
						}
					}
				}
			})
		})
	}
}
