package segment

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unsafe"

	"github.com/silt/silt/segment/batch"
)

const (
	topicA = "0a000000-0000-4000-8000-000000000001"
	topicB = "0b000000-0000-4000-8000-000000000002"
)

func stored(p Partition, offset int64, codec batch.Codec, values ...string) Stored {
	var builder batch.Builder
	for _, v := range values {
		builder.Add(batch.Record{Timestamp: 1.7e12 + offset, Value: []byte(v)})
	}
	b := builder.Build(nil, codec, batch.NoProducer)
	b.SetBaseOffset(offset)
	return Stored{Partition: p, AppendTime: 1.8e12 - offset, MaxTime: 1.7e12 + offset, Batch: b}
}

func smallBatches() []Stored {
	long := strings.Repeat("silt ", 500)
	return []Stored{
		stored(Partition{topicA, 0}, 0, batch.None, "a", "b"),
		stored(Partition{topicA, 0}, 2, batch.Zstd, long),
		stored(Partition{topicA, 0}, 1<<32, batch.None, "after a hole"),
		stored(Partition{topicA, 9999}, 7, batch.Snappy, long, ""),
		stored(Partition{topicB, 1}, 1<<31-1, batch.None, "c", "d"),
	}
}

func packBytes(t testing.TB, batches []Stored, checkpoint []byte) ([]byte, PackRef) {
	t.Helper()
	pack, err := BuildPack("cluster-1", batches, checkpoint)
	if err != nil {
		t.Fatal(err)
	}
	data := make([]byte, pack.Size())
	if _, err := pack.ReadAt(data, 0); err != nil {
		t.Fatal(err)
	}
	return data, pack.Ref("p")
}

// unpacked has each batch with its run's MaxTime, since a pack keeps none for a batch.
type unpacked struct {
	index      *Index
	batches    []Stored
	checkpoint []byte
}

// unpack reads a whole pack with nothing but its bytes.
func unpack(data []byte) (u unpacked, err error) {
	ref, err := ParseFooter("p", int64(len(data)), data)
	if err != nil {
		return u, err
	}
	if u.index, err = ParseIndex(ref, data[ref.Size-ref.IndexBytes:]); err != nil {
		return u, err
	}
	var content Content
	for i, run := range u.index.Runs {
		if i == 0 || u.index.Runs[i-1].Block != run.Block {
			block := u.index.Blocks[run.Block]
			if err := block.Check(data[block.Offset:][:block.Size]); err != nil {
				return u, err
			}
			if content, err = block.Open(data[block.Offset:][:block.Size]); err != nil {
				return u, err
			}
		}
		if err := content.Batches(&run, func(b batch.Batch, appendTime int64) bool {
			u.batches = append(u.batches, Stored{run.Partition, appendTime, run.MaxTime, b})
			return true
		}); err != nil {
			return u, err
		}
	}
	offset, size := u.index.CheckpointRange()
	u.checkpoint, err = u.index.Checkpoint(data[offset:][:size])
	return u, err
}

func requireHolds(t *testing.T, data []byte, batches []Stored, checkpoint []byte) *Index {
	t.Helper()
	u, err := unpack(data)
	if err != nil || len(u.batches) != len(batches) || !bytes.Equal(u.checkpoint, checkpoint) || u.index.ClusterID != "cluster-1" {
		t.Fatalf("%d of %d batches, %d of %d checkpoint bytes; error %v", len(u.batches), len(batches), len(u.checkpoint), len(checkpoint), err)
	}
	for i, want := range batches {
		first, limit := u.index.Find(want.Partition, want.Batch.BaseOffset(), want.Batch.EndOffset())
		if limit != first+1 {
			t.Fatalf("batch %d is in runs %d to %d", i, first, limit)
		}
		want.MaxTime = 1.7e12 + lastBase(batches[i:], u.index.Runs[first])
		if !reflect.DeepEqual(u.batches[i], want) {
			t.Fatalf("batch %d came back changed", i)
		}
	}
	return u.index
}

func lastBase(batches []Stored, run Run) int64 {
	i, _ := slices.BinarySearchFunc(batches, run, func(s Stored, run Run) int {
		if s.Partition == run.Partition && s.Batch.EndOffset() < run.End {
			return -1
		}
		return 0
	})
	return batches[i].Batch.BaseOffset()
}

func TestRandomPacksRoundTrip(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			var batches []Stored
			for _, topic := range []string{topicA, topicB} {
				for p := range rng.Int32N(8) {
					offset := rng.Int64N(1 << 40)
					for range rng.IntN(12) {
						value := strings.Repeat(fmt.Sprint(rng.Int()), rng.IntN(1<<rng.IntN(16)))
						batches = append(batches, stored(Partition{topic, 3 * p}, offset, batch.Codec(rng.IntN(2))*batch.Zstd, value, "x"))
						offset += 2 + rng.Int64N(2)
					}
				}
			}
			checkpoint := bytes.Repeat([]byte("state"), rng.IntN(3)*rng.IntN(1<<20))
			data, _ := packBytes(t, batches, checkpoint)
			requireHolds(t, data, batches, checkpoint)
		})
	}
}

func TestEmptyPack(t *testing.T) {
	data, _ := packBytes(t, nil, nil)
	requireHolds(t, data, nil, nil)
}

func TestLargestBatch(t *testing.T) {
	value := strings.Repeat("x", batch.MaxBytes-13)
	for _, size := range []int{len(value), maxInsideBytes - batch.HeaderBytes - 13} {
		batches := []Stored{stored(Partition{topicA, 0}, 0, batch.None, "small"), stored(Partition{topicA, 0}, 1, batch.None, value[:size])}
		data, _ := packBytes(t, batches, nil)
		requireHolds(t, data, batches, nil)
	}
}

// Buckets hold packs like this one for good, so the file is never regenerated. It is decoded and
// not compared with a new pack, whose bytes depend on the compressor's release.
func TestGoldenPack(t *testing.T) {
	data, err := os.ReadFile("testdata/v1.pack")
	if err != nil {
		t.Fatal(err)
	}
	u, err := unpack(data)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprintf("%s %q\n", u.index.ClusterID, u.checkpoint)
	for _, s := range u.batches {
		records, err := batch.Decode(s.Batch, nil)
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range records {
			got += fmt.Sprintf("%v: offset %d, %v, time %d, appended %d, run's max %d, %d bytes %.12q\n",
				s.Partition, r.Offset, s.Batch.Codec(), r.Timestamp, s.AppendTime, s.MaxTime, len(r.Value), r.Value)
		}
	}
	if want, err := os.ReadFile("testdata/v1.txt"); err != nil || got != string(want) {
		t.Fatalf("error %v; the pack reads as\n%s", err, got)
	}
}

func TestTinyPartitionsCompressUnderASmallIndex(t *testing.T) {
	var batches []Stored
	raw := 0
	for p := range int32(10_000) {
		for offset := range int64(5) {
			value := fmt.Sprintf(`{"order":%d,"status":"shipped","note":"leave it with a neighbour if nobody is home"}`, p)
			batches = append(batches, stored(Partition{topicA, p}, offset, batch.None, value))
			raw += len(value)
		}
	}
	data, ref := packBytes(t, batches, nil)
	ix := requireHolds(t, data, batches, nil)
	if len(data) > raw/3 || len(ix.Runs) > 10_000+len(ix.Blocks) || ref.IndexBytes > 150_000 {
		t.Fatalf("%d bytes of values took %d, with %d runs in an index of %d", raw, len(data), len(ix.Runs), ref.IndexBytes)
	}
	if perByte := int64(unsafe.Sizeof(Run{}))/minRunBytes + 1; IndexMemory(ref) < perByte*ref.IndexBytes {
		t.Fatalf("IndexMemory is too low: a byte of index can take %d", perByte)
	}
}

func TestMixedCodecsShareBlocks(t *testing.T) {
	var batches []Stored
	for offset := range int64(100) {
		batches = append(batches, stored(Partition{topicA, 0}, offset, batch.Codec(offset%2)*batch.Zstd, strings.Repeat("x", 3000)))
	}
	data, _ := packBytes(t, batches, nil)
	if ix := requireHolds(t, data, batches, nil); len(ix.Runs) != 1 {
		t.Fatalf("%d runs", len(ix.Runs))
	}
}

func TestPackIsAReaderAtOverTheBatches(t *testing.T) {
	batches := smallBatches()
	data, _ := packBytes(t, batches, []byte("state"))
	pack, err := BuildPack("cluster-1", batches, []byte("state"))
	if err != nil {
		t.Fatal(err)
	}
	if err := iotest.TestReader(io.NewSectionReader(pack, 0, pack.Size()), data); err != nil {
		t.Fatal(err)
	}
	if n, err := pack.ReadAt(make([]byte, 9), pack.Size()-4); n != 4 || err != io.EOF {
		t.Fatalf("across the end: %d, %v", n, err)
	}
	if !slices.ContainsFunc(pack.pieces, func(p piece) bool { return &p.data[0] == &batches[1].Batch[0] }) {
		t.Fatal("a compressed batch was copied")
	}
}

func TestBuildPackRefuses(t *testing.T) {
	one := func(topic string, p int32, offset int64) Stored {
		return stored(Partition{topic, p}, offset, batch.None, "a", "b")
	}
	for i, batches := range [][]Stored{
		{one(topicB, 0, 0), one(topicA, 0, 0)},
		{one(topicA, 1, 0), one(topicA, 0, 0)},
		{one(topicA, 0, 0), one(topicA, 0, 1)},
		{one(topicA, -1, 0)},
		{one(topicA, 0, -1)},
		{one("", 0, 0)},
		{one(strings.ToUpper(topicA), 0, 0)},
		{{Partition: Partition{topicA, 0}}},
		{{Partition: Partition{topicA, 0}, Batch: append(one(topicA, 0, 0).Batch, 0)}},
	} {
		if _, err := BuildPack("c", batches, nil); err == nil {
			t.Errorf("case %d was accepted", i)
		}
	}
}

func TestEveryFlippedBitAndCutIsNoticed(t *testing.T) {
	data, _ := packBytes(t, smallBatches(), []byte("state"))
	for bit := range 8 * len(data) {
		data[bit/8] ^= 1 << (bit % 8)
		if _, err := unpack(data); !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnsupported) {
			t.Fatalf("bit %d: %v", bit, err)
		}
		data[bit/8] ^= 1 << (bit % 8)
	}
	for n := 1; n <= len(data); n++ {
		for _, cut := range [][]byte{data[n:], data[:len(data)-n]} {
			if _, err := unpack(cut); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("without %d bytes: %v", n, err)
			}
		}
	}
}

func TestVersionsAndSections(t *testing.T) {
	data, ref := packBytes(t, smallBatches(), nil)
	start := ref.Size - ref.IndexBytes
	with := func(kind, flags int64) []byte {
		tail, _ := appendFooter(appendSection(bytes.Clone(data[start:len(data)-FooterBytes]), kind, flags, []byte("new")))
		return append(bytes.Clone(data[:start]), tail...)
	}
	requireHolds(t, with(40, 0), smallBatches(), nil)
	newer := bytes.Clone(data)
	newer[len(newer)-len(packMagic)-1] = 2
	for says, pack := range map[string][]byte{"version 2": newer, "type 40": with(40, flagMustUnderstand), "flags 0x2": with(sectionRuns, 2)} {
		if _, err := unpack(pack); !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), says) {
			t.Errorf("want an error that says %q, got %v", says, err)
		}
	}
	ref.IndexCRC++
	if _, err := ParseIndex(ref, data[start:]); !errors.Is(err, ErrCorrupt) {
		t.Errorf("with another pack's reference: %v", err)
	}
}

func BenchmarkBuildPack(b *testing.B) {
	var batches []Stored
	size := 0
	for i := range 500_000 {
		batches = append(batches, stored(Partition{topicA, int32(i / 500)}, int64(i), batch.None, fmt.Sprintf("%064d", i*i)))
		size += len(batches[i].Batch)
	}
	b.SetBytes(int64(size))
	b.ReportAllocs()
	for b.Loop() {
		if _, err := BuildPack("c", batches, nil); err != nil {
			b.Fatal(err)
		}
	}
}
