package core

import (
	"bytes"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/file"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/disk/faultdisk"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/snapshot"
)

const (
	secretKey   = "customer-17"
	secretValue = "the secret of the customer"
)

// writeKeyed sends a record of the secret key, and one of another, to each partition of a topic.
func (w *world) writeKeyed(topic string) {
	w.Helper()
	for p := range int32(3) {
		w.sent++
		// Repeats, so that a pack compresses them and a search of its bytes would not do.
		secret := &siltv1.Record{Key: []byte(secretKey), Value: fmt.Append(nil, strings.Repeat(secretValue, 20), w.sent)}
		if topic != "orders" {
			secret.Key, secret.Value = []byte("customer-19"), []byte("of another topic")
		}
		records := []*siltv1.Record{secret, {Key: []byte("customer-18"), Value: fmt.Append(nil, "public ", w.sent)}}
		_, err := w.b.Produce(w.ctx, &siltv1.ProduceRequest{Topic: topic, Partition: &p, Records: records})
		w.check(err)
	}
}

func (w *world) erase(destroyed ...string) (*siltv1.EraseResponse, error) {
	return w.b.Erase(w.ctx, &siltv1.EraseRequest{Topic: "orders", Key: []byte(secretKey), DestroyedDisks: destroyed})
}

// records returns a topic's records through one agent, less those of a key.
func (w *world) records(m *machine, topic, without string) (lines []string) {
	w.Helper()
	page, err := m.Read(w.ctx, &siltv1.ReadRequest{Topic: topic, MaxRecords: 10_000})
	w.check(err)
	for _, r := range page.GetRecords() {
		if string(r.GetKey()) != without {
			lines = append(lines, fmt.Sprintf("%d/%d %s=%s", r.GetPartition(), r.GetOffset(), r.GetKey(), r.GetValue()))
		}
	}
	slices.Sort(lines)
	return lines
}

func isSecret(data []byte) bool {
	return bytes.Contains(data, []byte(secretValue)) || bytes.Contains(data, []byte(secretKey))
}

// copies decodes every object and every file, and names those that have the secret key or its values.
func (w *world) copies(machines ...*machine) (names []string) {
	w.Helper()
	for object, err := range w.bucket.List(w.ctx, "") {
		w.check(err)
		data, err := w.bucket.Get(w.ctx, object.Name, object.Size)
		w.check(err)
		if isSecret(data) || isSecret(w.decodeObject(object.Name, data)) {
			names = append(names, object.Name)
		}
	}
	for _, m := range machines {
		names = append(names, w.copiesOn(m.drive)...)
	}
	return names
}

// copiesOn needs no decoding: a journal holds batches as they came, and Produce compresses none.
func (w *world) copiesOn(drive *faultdisk.Disk) (names []string) {
	w.Helper()
	files, err := drive.List()
	w.check(err)
	for _, name := range files {
		f, err := drive.Open(name)
		w.check(err)
		data, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size()))
		if w.check(err); isSecret(data) {
			names = append(names, name)
		}
		w.check(f.Close())
	}
	return names
}

func (w *world) decodeObject(name string, data []byte) (plain []byte) {
	w.Helper()
	add := func(row segment.Row) bool {
		plain = slices.Concat(plain, row.Key, row.Value)
		return true
	}
	switch path.Ext(name) {
	case ".pack":
		ref, err := segment.ParseFooter(name, int64(len(data)), data[len(data)-segment.FooterBytes:])
		w.check(err)
		index, err := segment.ParseIndex(ref, data[ref.Size-ref.IndexBytes:])
		w.check(err)
		for _, run := range index.Runs {
			block := index.Blocks[run.Block]
			content, err := block.Open(data[block.Offset:][:block.Size])
			w.check(err)
			w.check(content.Batches(&run, func(b batch.Batch, appendTime int64) bool {
				w.check(segment.EachRow(&batch.Decoder{}, b, appendTime, add))
				return true
			}))
		}
	case ".parquet":
		return w.decodeParquet(data)
	case ".snapshot":
		parsed, _ := snapshot.ParseName(name)
		s, err := snapshot.Read(w.ctx, w.bucket, parsed)
		w.check(err)
		for _, pair := range s.Pairs {
			plain = append(plain, pair.Value...)
		}
	}
	return plain
}

// decodeParquet uses Arrow's reader, which needs no reference to the segment.
func (w *world) decodeParquet(data []byte) (plain []byte) {
	w.Helper()
	reader, err := file.NewParquetReader(bytes.NewReader(data))
	w.check(err)
	for g := range reader.NumRowGroups() {
		group := reader.RowGroup(g)
		for i := range group.NumColumns() {
			column, err := group.Column(i)
			w.check(err)
			binary, ok := column.(*file.ByteArrayColumnChunkReader)
			for ok && binary.HasNext() {
				values := make([]parquet.ByteArray, 1)
				_, _, err := binary.ReadBatch(1, values, make([]int16, 1), make([]int16, 1))
				w.check(err)
				plain = append(plain, values[0]...)
			}
		}
	}
	return plain
}

func kindsOf(names []string) (kinds []string) {
	for _, name := range names {
		kinds = append(kinds, path.Ext(name))
	}
	return slices.Compact(slices.Sorted(slices.Values(kinds)))
}

func TestEraseLeavesNoCopyInAnyObjectJournalOrCache(t *testing.T) {
	inWorld(t, func(w *world) {
		partitions := int32(3)
		_, err := w.a.CreateTopic(w.ctx, &siltv1.CreateTopicRequest{Topic: "other", Settings: &siltv1.TopicSettings{Partitions: &partitions}})
		w.check(err)
		w.writeKeyed("orders")
		w.flushArchive(w.a)
		w.writeKeyed("orders")
		w.writeKeyed("other")
		w.flush(w.a)
		w.writeKeyed("orders")
		var want []string
		for _, m := range w.all() { // which fills its caches
			want = w.records(m, "orders", secretKey)
		}
		others := w.records(w.a, "other", "")
		w.equal(kindsOf(w.copies(w.all()...)), []string{".journal", ".pack", ".parquet"})

		report, err := w.erase()
		w.check(err)
		w.equal(w.copies(w.all()...), []string{})
		w.equal([]any{report.GetRecords(), report.GetSegmentsRewritten() >= 3, report.GetObjectsDeleted() >= 9, report.GetAgents()}, "[9 true true [a b c]]")
		if report.GetFinished() == nil {
			w.Fatal("the report doesn't say when the last copy went")
		}
		names, err := snapshot.List(w.ctx, w.bucket)
		w.check(err)
		w.equal(len(names), 1)
		for _, m := range w.all() {
			w.equal(len(m.mirror.batches), 0)
			w.equal(w.records(m, "orders", ""), want)
			w.equal(w.records(m, "other", ""), others)
		}

		report, err = w.erase()
		w.check(err)
		w.equal(report.GetRecords(), 0)
		for _, m := range w.all() {
			w.network.Host(m.name)
			m.drive = m.drive.LosePower()
			m.Close()
		}
		w.equal(w.copies(w.all()...), []string{})
	})
}

func TestEraseNamesAnAbsentDiskAndScrubsItOnItsReturn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.writeKeyed("orders")
		id := w.c.disk.ID()
		w.kill(w.c)
		// The lanes forget the disk once another has taken its place.
		d := w.add("d")
		w.awaitHealthy(3)
		_, err := w.erase()
		w.mentions(err, id, "agent c", "--destroyed-disk")
		w.equal(apierr.CodeOf(err), apierr.Refused)
		w.equal(kindsOf(w.copiesOn(w.c.drive)), []string{".journal"})

		w.check(w.start(w.c, w.etcd))
		w.awaitHealthy(4)
		report, err := w.erase()
		w.check(err)
		w.equal([]any{report.GetRecords(), report.GetAgents()}, "[3 [a b c d]]")
		w.equal(w.copies(w.a, w.b, w.c, d), []string{})
	})
}

func TestEraseGoesOnWithoutADiskOnlyOnTheOperatorsWord(t *testing.T) {
	inWorld(t, func(w *world) {
		w.writeKeyed("orders")
		gone, running := w.c.disk.ID(), w.a.disk.ID()
		w.kill(w.c)
		report, err := w.erase(gone, running)
		w.check(err)
		w.equal(report.GetAgents(), []string{"a", "b"})
		w.equal(w.copies(w.a, w.b), []string{})

		// The word about a disk that answers counts for nothing.
		w.kill(w.a)
		_, err = w.erase()
		if w.mentions(err, running); strings.Contains(err.Error(), gone) {
			w.Fatalf("the destroyed disk is asked for again: %v", err)
		}
	})
}

func TestEraseDoesNotWaitForAnAgentThatLeftWithNoJournal(t *testing.T) {
	inWorld(t, func(w *world) {
		d := w.add("d")
		w.awaitHealthy(4)
		w.writeKeyed("orders")
		w.check(w.c.Stop(w.ctx))
		w.c.Close()
		report, err := w.erase()
		w.check(err)
		w.equal(report.GetAgents(), []string{"a", "b", "d"})
		w.equal(w.copies(w.a, w.b, w.c, d), []string{})
	})
}

func TestEraseWaitsForALostClustersPacksWhateverTheyList(t *testing.T) {
	restored := &storedpb.Cluster{Ancestors: []string{"lost"}}
	for epoch, wanted := range map[int64]bool{1: true, metadata.EpochFloor(restored): false} {
		name := tiering.PackName{Tenure: metadata.Tenure{Lane: "1", Epoch: epoch}, Sequence: 1}.New()
		v := &metadata.View{Cluster: restored, Packs: map[string]*storedpb.Pack{name: {Topics: []*storedpb.PackTopic{{TopicId: "other"}}}}}
		if got := packOf(v, &metadata.Topic{Topic: &storedpb.Topic{Id: "orders"}}); (got == name) != wanted {
			t.Errorf("with a pack of epoch %d, got %q", epoch, got)
		}
	}
}

func TestEraseRefusesBadInput(t *testing.T) {
	inWorld(t, func(w *world) {
		_, err := w.a.Erase(w.ctx, &siltv1.EraseRequest{Topic: "orders"})
		w.equal(apierr.CodeOf(err), apierr.Invalid)
		_, err = w.a.Erase(w.ctx, &siltv1.EraseRequest{Topic: "nothing", Key: []byte("k")})
		w.equal(apierr.CodeOf(err), apierr.TopicNotFound)

		// The empty key is a key, and no key is not.
		w.write(w.a)
		report, err := w.a.Erase(w.ctx, &siltv1.EraseRequest{Topic: "orders", Key: []byte{}})
		w.check(err)
		w.equal(report.GetRecords(), 0)
		w.verify(w.all()...)
	})
}

func TestErasuresBesideWritesAndACrashLoseNoOtherRecord(t *testing.T) {
	for _, crashAfter := range []time.Duration{5 * time.Millisecond, 150 * time.Millisecond, 400 * time.Millisecond} {
		inWorld(t, func(w *world) {
			w.network.SetDelay(2 * time.Millisecond)
			w.writeKeyed("orders")
			want := w.records(w.a, "orders", secretKey)
			erased := make(chan error, 1)
			go func() { erased <- last(w.erase()) }()
			for began, crashed := time.Now(), false; len(erased) == 0 || !crashed; w.check(await.Sleep(w.ctx, 5*time.Millisecond)) {
				if !crashed && time.Since(began) >= crashAfter {
					w.kill(w.a)
					w.check(w.start(w.a, w.etcd))
					crashed = true
				}
				w.sent++
				p, record := int32(w.sent%3), &siltv1.Record{Key: []byte("k"), Value: fmt.Append(nil, w.sent)}
				response, err := w.c.Produce(w.ctx, &siltv1.ProduceRequest{Topic: "orders", Partition: &p, Records: []*siltv1.Record{record}})
				w.check(err)
				want = append(want, fmt.Sprintf("%d/%d k=%d", p, response.GetPositions()[0].GetOffset(), w.sent))
			}
			if err := <-erased; err != nil {
				w.mentions(err, "absent", "agent a")
				w.awaitHealthy(3)
				w.check(last(w.erase()))
			}
			w.equal(w.copies(w.all()...), []string{})
			slices.Sort(want)
			w.equal(w.records(w.b, "orders", ""), want)
		})
	}
}

func last[T any](_ T, err error) error { return err }
