package segment

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/apache/arrow/go/v17/parquet/file"
	"github.com/apache/arrow/go/v17/parquet/pqarrow"

	"github.com/silt/silt/segment/batch"
)

var archived = Partition{Topic: "0a000000-0000-4000-8000-000000000001", Index: 7}

func plainRow(offset int64, key, value []byte) Row {
	return Row{
		Record:     batch.Record{Offset: offset, Timestamp: 1_700_000_000_000 + offset%1000, Key: key, Value: value},
		AppendTime: 1_700_000_001_000, Producer: batch.NoProducer, LeaderEpoch: -1,
	}
}

// awkwardRows has everything that a format could blur.
func awkwardRows() []Row {
	rows := []Row{
		plainRow(10, nil, nil),
		plainRow(11, []byte{}, []byte{}),
		plainRow(15, []byte("k"), []byte("v")),
		plainRow(1_000_000_015, []byte{0xff, 0}, []byte(`{"a":1}`)),
		plainRow(1<<31+20, []byte("k"), nil),
		plainRow(1<<33, nil, []byte("last")),
	}
	rows[0].Timestamp, rows[1].Timestamp, rows[2].Timestamp = batch.NoTimestamp, 0, -86_400_000
	rows[2].Headers = []batch.Header{{Key: "b", Value: []byte("1")}, {Key: "a"}, {Key: "b", Value: []byte{}}, {Key: "", Value: []byte("é")}}
	rows[5].Headers = []batch.Header{{Key: "only"}}
	rows[3].Producer, rows[3].LeaderEpoch = batch.Producer{ID: 1 << 40, Epoch: 3, Sequence: math.MaxInt32}, 9
	rows[4].Producer, rows[4].attributes = batch.Producer{}, 0x10
	return rows
}

// randomRows varies how often each awkward thing happens, so that runs of every length occur.
func randomRows(seed uint64) []Row {
	r := rand.New(rand.NewPCG(seed, 0))
	odds := func() func() bool {
		p := []float64{0, 0.01, 0.5, 0.99, 1}[r.IntN(5)]
		return func() bool { return r.Float64() < p }
	}
	null, empty, jump, untimed, wild, headed, idempotent := odds(), odds(), odds(), odds(), odds(), odds(), odds()
	blob := func() []byte {
		if null() {
			return nil
		} else if empty() {
			return []byte{}
		}
		return fmt.Append(nil, r.Uint64()>>r.IntN(64))
	}
	rows, offset := make([]Row, 1+r.IntN(1<<r.IntN(13))), int64(0)
	for i := range rows {
		if offset++; jump() {
			offset += r.Int64N(1 << r.IntN(48))
		}
		row := plainRow(offset, blob(), blob())
		if untimed() {
			row.Timestamp = batch.NoTimestamp
		} else if wild() {
			row.Timestamp, row.LeaderEpoch = (r.Int64N(2*maxMillis+1)-maxMillis)>>r.IntN(2)>>(seed%40), int32(r.Uint32())
		}
		for n := r.IntN(4); n > 0 && headed(); n-- {
			row.Headers = append(row.Headers, batch.Header{Key: string(blob()), Value: blob()})
		}
		if idempotent() {
			row.Producer = batch.Producer{ID: r.Int64(), Epoch: int16(r.IntN(1 << 15)), Sequence: r.Int32()}
		}
		rows[i] = row
	}
	return rows
}

func writeSegment(t testing.TB, start, end int64, rows []Row) ([]byte, SegmentRef) {
	t.Helper()
	var out bytes.Buffer
	w := NewSegmentWriter(&out, "cluster-1", archived, start)
	for _, r := range rows {
		if err := w.Add(r); err != nil {
			t.Fatal(err)
		}
	}
	ref, err := w.Finish("segment", end)
	if err != nil || ref.Size != int64(out.Len()) || ref.Rows != int64(len(rows)) || ref.Start != start || ref.End != end {
		t.Fatalf("wrote %d bytes and %d rows as %+v: %v", out.Len(), len(rows), ref, err)
	}
	return out.Bytes(), ref
}

func readSegment(t testing.TB, data []byte, ref SegmentRef) (f *Footer, rows []Row) {
	t.Helper()
	f, err := VerifySegment(ref, bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	for _, g := range f.Groups {
		more, err := g.Decode(data[g.Offset:][:g.Bytes])
		if err != nil {
			t.Fatal(err)
		}
		rows = append(rows, more...)
	}
	return f, rows
}

// show keeps nil apart from empty, without the comparison that the writer itself uses.
func show(r batch.Record) string {
	if len(r.Headers) == 0 {
		r.Headers = nil
	}
	return fmt.Sprintf("%#v", r)
}

func showRow(r Row) string {
	return fmt.Sprint(show(r.Record), r.AppendTime, r.Producer, r.LeaderEpoch, r.attributes)
}

func requireRows(t testing.TB, got, want []Row) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d rows, want %d", len(got), len(want))
	}
	for i := range want {
		if g, w := showRow(got[i]), showRow(want[i]); g != w {
			t.Fatalf("row %d is\n%s\nwant\n%s", i, g, w)
		}
	}
}

func TestRowsSurviveSegmentsAndBatches(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			want := randomRows(seed)
			if seed == 0 {
				want = awkwardRows()
			}
			data, ref := writeSegment(t, 0, want[len(want)-1].Offset+1+int64(seed%2)*1e9, want)
			_, got := readSegment(t, data, ref)
			requireRows(t, got, want)
			for _, b := range rowBatches(got) {
				records, err := batch.Decode(b, nil)
				if err != nil || b.EndOffset() != records[len(records)-1].Offset+1 {
					t.Fatalf("the batch at %d ends at %d: %v", b.BaseOffset(), b.EndOffset(), err)
				}
				for _, r := range records {
					if show(r) != show(want[0].Record) || b.LeaderEpoch() != want[0].LeaderEpoch {
						t.Fatalf("a batch has %s, want %s", show(r), show(want[0].Record))
					}
					want = want[1:]
				}
			}
			if len(want) > 0 {
				t.Fatalf("the batches lack %d rows", len(want))
			}
		})
	}
}

func TestSplitBatchesHoldTheRows(t *testing.T) {
	split := 0
	for seed := range uint64(120) {
		want := randomRows(seed)
		if seed == 0 {
			want = awkwardRows()[:4]
		}
		data, ref := writeSegment(t, 0, want[len(want)-1].Offset+1, want)
		footer, _ := readSegment(t, data, ref)
		for _, g := range footer.Groups {
			batches, err := g.SplitBatches(data[g.Offset:][:g.Bytes])
			if err != nil {
				t.Fatal(err)
			}
			if g.End-want[0].Offset < math.MaxInt32 {
				if split++; len(batches) != 1 || batches[0].Codec() == batch.None {
					t.Fatalf("seed %d: the values were decompressed", seed)
				}
				if _, err := batch.Validate(batches[0], batch.MaxBytes); err == nil {
					t.Fatalf("seed %d: a split batch could be appended", seed)
				}
			}
			for _, b := range batches {
				records, err := batch.Decode(b, nil)
				if err != nil || b.EndOffset() != records[len(records)-1].Offset+1 {
					t.Fatalf("seed %d: the batch at %d ends at %d: %v", seed, b.BaseOffset(), b.EndOffset(), err)
				}
				for _, r := range records {
					if show(r) != show(want[0].Record) {
						t.Fatalf("seed %d: a batch has %s, want %s", seed, show(r), show(want[0].Record))
					}
					want = want[1:]
				}
			}
		}
		if len(want) > 0 {
			t.Fatalf("seed %d: the batches lack %d rows", seed, len(want))
		}
	}
	if split < 20 {
		t.Errorf("only %d groups were split", split)
	}
}

func TestEachRowGivesEachRecordItsSequence(t *testing.T) {
	var builder batch.Builder
	builder.Add(batch.Record{})
	builder.Add(batch.Record{})
	b := builder.Build(nil, batch.None, batch.Producer{ID: 5, Epoch: 1, Sequence: math.MaxInt32})
	b.SetBaseOffset(40)
	var got []string
	err := EachRow(&batch.Decoder{}, b, 99, func(r Row) bool {
		got = append(got, fmt.Sprint(r.Offset, r.AppendTime, r.Producer))
		return true
	})
	if want := []string{"40 99 {5 1 2147483647}", "41 99 {5 1 0}"}; err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}

func TestArrowReadsWhatArrowRecordBuilds(t *testing.T) {
	rows := awkwardRows()
	data, _ := writeSegment(t, 0, 1<<34, rows)
	table, err := pqarrow.ReadTable(context.Background(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil {
		t.Fatal(err)
	}
	mem := memory.NewCheckedAllocator(memory.DefaultAllocator)
	defer mem.AssertSize(t, 0)
	record := arrowRecord(mem, archived.Index, rows)
	defer record.Release()
	for i, built := range record.Columns() {
		read, field := table.Column(i).Data().Chunk(0), table.Schema().Field(i)
		want := record.Schema().Field(i)
		if field.Name != want.Name || field.Nullable != want.Nullable || read.String() != built.String() || i != fieldHeaders-1 && !array.Equal(read, built) {
			t.Errorf("column %v reads as %v, and %v is built as %v", field, read, want, built)
		}
	}
}

func TestStatistics(t *testing.T) {
	for _, c := range []struct {
		rows []Row
		want string
	}{
		{awkwardRows(), `offset true 0, timestamp true 1, append_time true 0, key true 2 "" "\xff\x00", `},
		{[]Row{plainRow(1, []byte("a"), nil), plainRow(2, nil, nil), plainRow(3, bytes.Repeat([]byte("z"), 5000), nil)},
			`offset true 0, timestamp true 0, append_time true 0, key false 1 "" "", `},
	} {
		data, _ := writeSegment(t, 0, 1<<34, c.rows)
		r, err := file.NewParquetReader(bytes.NewReader(data))
		if err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		for column := columnOffset; column <= columnKey; column++ {
			chunk, _ := r.MetaData().RowGroup(0).ColumnChunk(column)
			s, err := chunk.Statistics()
			if err != nil || s == nil {
				t.Fatalf("column %d has no statistics: %v", column, err)
			}
			fmt.Fprint(&got, s.Descr().Name(), " ", s.HasMinMax(), " ", s.NullCount())
			if column == columnKey {
				fmt.Fprintf(&got, " %q %q", s.EncodeMin(), s.EncodeMax())
			}
			got.WriteString(", ")
		}
		if got.String() != c.want {
			t.Errorf("got  %s\nwant %s", &got, c.want)
		}
	}
}

func TestARowGroupStatesItsSizeBeforeCompression(t *testing.T) {
	const valueBytes = 1 << 20
	var out bytes.Buffer
	w := NewSegmentWriter(&out, "cluster-1", archived, 0)
	if err := w.Add(plainRow(0, nil, make([]byte, valueBytes))); err != nil {
		t.Fatal(err)
	}
	must(w.Finish("name", 1))
	size := must(file.NewParquetReader(bytes.NewReader(out.Bytes()))).MetaData().RowGroup(0).TotalByteSize()
	if size < valueBytes || size > valueBytes+1000 {
		t.Fatalf("it states %d bytes", size)
	}
}

func TestGroupsTileTheSegmentAndFilterKeys(t *testing.T) {
	var rows []Row
	for i := range int64(10_000) {
		rows = append(rows, plainRow(100+3*i, fmt.Append(nil, "key-", i), make([]byte, 1000)))
	}
	rows[5000].Value = make([]byte, 16<<20)
	data, ref := writeSegment(t, 50, 1e9, rows)
	f, got := readSegment(t, data, ref)
	if len(f.Groups) != 4 || f.Partition != archived || f.ClusterID != "cluster-1" || !slices.EqualFunc(got, rows, sameRow) {
		t.Fatalf("%d rows came back in %d groups of %v", len(got), len(f.Groups), f.Partition)
	}
	offset, size := f.FiltersRange()
	filters, err := f.Filters(data[offset:][:size])
	if err != nil {
		t.Fatal(err)
	}
	passed := 0
	for _, r := range rows {
		for i := range f.Groups {
			switch may := filters.MayHold(&f.Groups[i], r.Key); {
			case i == f.Find(r.Offset) && !may:
				t.Fatalf("group %d denies its key %s", i, r.Key)
			case i != f.Find(r.Offset) && may:
				passed++
			}
		}
	}
	if tries := 3 * len(rows); passed > tries/150 {
		t.Errorf("%d of %d absent keys passed", passed, tries)
	}
}

func TestEveryDamagedByteOfASegmentIsFound(t *testing.T) {
	data, ref := writeSegment(t, 0, 1<<34, awkwardRows())
	for i := range data {
		data[i] ^= 1 << (i % 8)
		_, flipped := VerifySegment(ref, bytes.NewReader(data))
		data[i] ^= 1 << (i % 8)
		if _, short := VerifySegment(ref, bytes.NewReader(data[:i])); !errors.Is(flipped, ErrCorrupt) || !errors.Is(short, ErrCorrupt) {
			t.Fatalf("byte %d: flipped, %v; cut, %v", i, flipped, short)
		}
	}
}

func TestAnUnknownSegmentVersionIsNamed(t *testing.T) {
	data, ref := writeSegment(t, 0, 1<<34, awkwardRows())
	tail := bytes.Replace(data[ref.Size-ref.FooterBytes:], []byte(versionKey+"\x18\x011"), []byte(versionKey+"\x18\x017"), 1)
	ref.FooterCRC = checksum(tail)
	if _, err := ParseSegmentFooter(ref, tail); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), `"7"`) {
		t.Fatal(err)
	}
}

func TestAFooterThatClaimsAHugeListIsRefusedCheaply(t *testing.T) {
	for name, list := range map[string]string{"schema": "\x19\xfc", "row groups": "\x39\xfc", "keys": "\x49\xfc"} {
		t.Run(name, func(t *testing.T) {
			body := appendUvarints([]byte("\x15\x02"+list), huge)
			tail := append(binary.LittleEndian.AppendUint32(body, uint32(len(body))), parquetMagic...)
			ref := SegmentRef{Size: 1000, FooterBytes: int64(len(tail)), FooterCRC: checksum(tail)}
			requireCheapRefusal(t, func() error { _, err := ParseSegmentFooter(ref, tail); return err })
		})
	}
}

type fullDisk struct{ room int }

var errFull = errors.New("the disk is full")

func (d *fullDisk) Write(p []byte) (int, error) {
	if d.room -= len(p); d.room < 0 {
		return 0, errFull
	}
	return len(p), nil
}

func TestTheWriterReportsItsSinksErrors(t *testing.T) {
	_, ref := writeSegment(t, 0, 20, awkwardRows()[:3])
	for _, room := range []int64{0, 10, ref.Size - ref.FooterBytes - 1, ref.Size - 100} {
		w := NewSegmentWriter(&fullDisk{int(room)}, "cluster-1", archived, 0)
		for _, r := range awkwardRows()[:3] {
			if err := w.Add(r); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := w.Finish("segment", 20); !errors.Is(err, errFull) {
			t.Errorf("with room for %d bytes: %v", room, err)
		}
	}
}

// A row that the writer refuses would stop every round of archiving at its partition.
func TestTheWriterTakesTheMostHeadersThatALogDoes(t *testing.T) {
	letter := plainRow(0, nil, []byte("dead"))
	letter.Headers = append(make([]batch.Header, batch.MaxHeaders), batch.Header{Key: batch.ReservedPrefix + "own"}, batch.Header{Key: batch.IDHeader})
	var builder batch.Builder
	builder.Add(letter.Record)
	if _, err := batch.Validate(builder.Build(nil, batch.None, batch.NoProducer), 1<<20); err != nil {
		t.Fatal(err)
	}
	data, ref := writeSegment(t, 0, 1, []Row{letter})
	_, got := readSegment(t, data, ref)
	requireRows(t, got, []Row{letter})
}

func TestTheWriterRefusesWhatItCouldNotKeep(t *testing.T) {
	late := plainRow(6, nil, nil)
	late.Timestamp = maxMillis + 1
	for name, rows := range map[string][]Row{
		"before the start": {plainRow(4, nil, nil)},
		"repeated":         {plainRow(5, nil, nil), plainRow(5, nil, nil)},
		"past the end":     {plainRow(10, nil, nil)},
		"too large":        {plainRow(5, nil, make([]byte, maxRowRawBytes))},
		"too late":         {late},
	} {
		w := NewSegmentWriter(&bytes.Buffer{}, "cluster-1", archived, 5)
		for _, r := range rows {
			_ = w.Add(r) // Finish must fail even if this is ignored.
		}
		if _, err := w.Finish("segment", 10); err == nil {
			t.Errorf("a row that is %s was taken", name)
		}
	}
}

func TestNoRowsMakeAGap(t *testing.T) {
	if data, ref := writeSegment(t, 5, 1e9, nil); len(data) > 0 || ref != Gap(5, 1e9) {
		t.Fatalf("got %d bytes and %+v", len(data), ref)
	}
}

func TestSegmentsWorkAcrossBubbles(t *testing.T) {
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			data, ref := writeSegment(t, 0, 1<<34, awkwardRows())
			_, got := readSegment(t, data, ref)
			requireRows(t, got, awkwardRows())
		})
	}
}

// BenchmarkSegment has the small segments of a topic with many partitions.
func BenchmarkSegment(b *testing.B) {
	r, rows := rand.New(rand.NewPCG(1, 0)), make([]Row, 3000)
	for i := range rows {
		var value []byte
		for len(value) < 1000 {
			value = fmt.Appendf(value, `{"sku":"item-%d","quantity":%d,"state":"shipped"},`, r.IntN(100_000), r.IntN(10))
		}
		rows[i] = plainRow(int64(i), []byte("key"), value[:1000])
		rows[i].Producer = batch.Producer{ID: 7, Sequence: int32(i)}
	}
	var out bytes.Buffer
	write := func() SegmentRef {
		out.Reset()
		w := NewSegmentWriter(&out, "cluster-1", archived, 0)
		for _, row := range rows {
			_ = w.Add(row) // Finish reports it.
		}
		return must(w.Finish("name", int64(len(rows))))
	}
	ref := write()
	data := bytes.Clone(out.Bytes())
	g := must(ParseSegmentFooter(ref, data[ref.Size-ref.FooterBytes:])).Groups[0]
	run := func(name string, work func()) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(1000 * len(rows)))
			b.ReportAllocs()
			for b.Loop() {
				work()
			}
		})
	}
	run("write", func() { write() })
	run("batches", func() { must(g.Batches(data[g.Offset:][:g.Bytes])) })
	run("split", func() { must(g.SplitBatches(data[g.Offset:][:g.Bytes])) })
}
