package sim

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/tree"
)

// skipTo stops the cluster, and leaves a recorded gap in partition 0 up to an offset. It returns
// the tenure under which it did that.
func (c *cluster) skipTo(offset int64) metadata.Tenure {
	c.t.Helper()
	c.must(c.stop(c.all()...))
	c.ledger.allowLoss()
	_, err := c.meta.Sync(c.life)
	c.must(err)
	tenure, from := metadata.Tenure{Lane: c.laneOf(0).GetId(), Epoch: c.laneOf(0).GetEpoch()}, c.topic().Flushed(0)
	c.must(c.meta.RecordGaps(c.life, tenure, &storedpb.Gaps{TopicId: c.topicID, Partitions: []int32{0}, Starts: []int64{from}, Ends: []int64{offset}}))
	ctx, cancel := context.WithTimeout(c.life, time.Second)
	defer cancel()
	flusher := &tiering.Flusher{Bucket: c.bucket, Meta: c.meta, Tenure: tenure, Report: func(error) {}}
	c.must(flusher.Flush(ctx, []tiering.Range{{Partition: segment.Partition{Topic: c.topicID}, Start: from, End: offset}}, nil, time.Now()))
	return tenure
}

func TestOffsetsPass31And32BitsInEveryTier(t *testing.T) {
	simulate(t, archiving(layout{replicas: 1}), func(c *cluster) {
		for _, edge := range []int64{1 << 31, 1 << 32} {
			c.skipTo(edge - 5)
			c.start(c.all()...)
			c.producer(0).archiveEach(8)
			if end := c.ledger.ends()[0]; end <= edge || end > edge+20 {
				c.t.Fatalf("the partition ends at %d; want just past %d", end, edge)
			}
		}
		c.await("a merge over both", func() error {
			return unless(c.topic().Tree(0).Newest[0].End > 1<<31, "the segments are %v", c.topic().Tree(0))
		})
		c.awaitCollected()
		c.restart(c.all()...)
		c.awaitWhole()
		if lost := c.audit(); lost > 0 {
			c.t.Errorf("%d records are lost", lost)
		}
	})
}

// makeUpHistory gives partition 0 so many segments, each with one offset. Only the middle one has an object.
func (c *cluster) makeUpHistory(segments int64) {
	tenure, cluster, key := c.skipTo(segments), c.meta.View().Cluster.GetId(), segment.Partition{Topic: c.topicID}
	name := func(manifest bool, start, end int64) string {
		return metadata.ArchiveName{Manifest: manifest, Partition: key, Start: start, End: end, Tenure: tenure, Version: 1}.New()
	}
	refs := make([]segment.SegmentRef, segments)
	for i := range segments {
		refs[i] = segment.SegmentRef{Name: name(false, i, i+1), Size: 1 << 27, FooterBytes: 1 << 10, Span: segment.Span{
			Start: i, End: i + 1, Rows: 1, Bytes: 1 << 27, MinTime: i, MaxTime: i, MinAppend: i, MaxAppend: i,
		}}
	}
	var data bytes.Buffer
	middle := segments / 2
	w := segment.NewSegmentWriter(&data, cluster, key, middle)
	c.must(w.Add(segment.Row{Record: batch.Record{Offset: middle, Timestamp: middle, Value: []byte("found")}, AppendTime: middle, Producer: batch.NoProducer, LeaderEpoch: -1}))
	var err error
	refs[middle], err = w.Finish(refs[middle].Name, middle+1)
	c.must(err)
	c.must(c.bucket.Put(c.life, refs[middle].Name, bytes.NewReader(data.Bytes()), int64(data.Len())))
	edited, err := tree.New(c.bucket, cluster).Edit(c.life, key, segment.Tree{}, tree.Change{Append: refs}, func(start, end int64) string { return name(true, start, end) })
	c.must(err)
	refused, err := c.meta.CommitArchives(c.life, tenure, []metadata.ArchiveChange{{
		Next: &storedpb.Archive{TopicId: c.topicID, End: segments, Settled: segments, Version: 1, Token: "made up", Tree: edited.Tree.Marshal()},
	}})
	c.must(err)
	c.must(refused[0])
}

func TestAReadCostsAboutTheSameAmongAHundredSegmentsAndAHundredThousand(t *testing.T) {
	for segments, limit := range map[int64]int64{100: 3, 100_000: 5} {
		t.Run(fmt.Sprint(segments), func(t *testing.T) {
			simulate(t, layout{replicas: 1}, func(c *cluster) {
				c.makeUpHistory(segments)
				c.start(c.all()...)
				c.awaitWhole()
				time.Sleep(2 * time.Second) // until the last pack is retired
				var requests atomic.Int64
				c.meddle(func(verb, name string, _ []byte) error {
					if requests.Add(1); verb != "GET" {
						c.t.Errorf("a read made the request %s %s", verb, name)
					}
					return nil
				})
				middle := segments / 2
				stream, err := c.anyCore().NewReader(c.life, c.topicID, []*siltv1.Range{{Start: middle, End: new(middle + 1)}})
				c.must(err)
				chunks, err := stream.Next(time.Second)
				stream.Close()
				c.must(err)
				if len(chunks) != 1 || !bytes.Contains(chunks[0].GetData(), []byte("found")) || requests.Load() > limit {
					c.t.Errorf("%d requests got %v; want the record with at most %d", requests.Load(), chunks, limit)
				}
				c.meddle(nil)
				// The audit would miss the objects that were made up.
				_, err = c.anyCore().DeleteTopic(c.life, &siltv1.DeleteTopicRequest{Topic: topicName})
				c.must(err)
				c.createTopic()
			})
		})
	}
}

func footprint() (goroutines int, heapBytes int64) {
	synctest.Wait()
	runtime.GC()
	runtime.GC() // the first only ages what is pooled
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return runtime.NumGoroutine(), int64(stats.HeapAlloc)
}

func TestAHundredColdReadersOnASlowBucketStopNoWriteAndLeaveNothingBehind(t *testing.T) {
	const memory = 4 << 20
	l := archiving(layout{replicas: 1, partitions: 4, memory: memory, segmentBytes: 64 << 10})
	simulate(t, l, func(c *cluster) {
		for partition := range int32(c.partitions) {
			p := c.producer(partition)
			p.padding = 32 << 10
			p.write(40)
		}
		c.awaitArchived()
		c.awaitCollected()
		ends := c.ledger.ends()
		goroutines, heapBytes := footprint()

		c.meddle(func(verb, _ string, _ []byte) error {
			if verb == "GET" {
				time.Sleep(300 * time.Millisecond)
			}
			return nil
		})
		writing, stop := context.WithCancel(c.life)
		var readers, writer sync.WaitGroup
		p := c.producer(0)
		writer.Go(func() { p.run(writing, 200*time.Millisecond) })
		for i := range 100 {
			readers.Go(func() {
				r, life := c.reader(), patience
				copy(r.next, ends)
				partition := c.chance.IntN(c.partitions)
				r.next[partition] = c.chance.Int64N(ends[partition])
				if i%2 == 0 {
					life = upTo(c.chance, 600*time.Millisecond)
				}
				ctx, abandon := context.WithTimeout(c.life, life)
				defer abandon()
				if err := r.read(ctx, c.anyCore(), ends); i%2 == 1 && (err != nil || r.reached(ends) != nil) {
					c.t.Errorf("a patient reader got to %v of %v: %v", r.positions(), ends, err)
				}
			})
		}
		readers.Wait()
		if pause := p.acks.longestPause(); pause > 300*time.Millisecond {
			c.t.Errorf("the producer had to wait for %s", pause)
		}
		stop()
		writer.Wait()
		c.meddle(nil)
		c.awaitArchived()
		c.awaitCollected()
		// A call between agents may be under way at either moment.
		if nowGoroutines, nowBytes := footprint(); nowGoroutines > goroutines+3 || nowBytes > heapBytes+memory/2 {
			c.t.Errorf("%d goroutines and %d bytes became %d and %d", goroutines, heapBytes, nowGoroutines, nowBytes)
		}
	})
}
