package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v17/parquet"

	"github.com/silt/silt/segment/internal/zframe"
)

// withChunk returns a group of the segment with one chunk replaced, and a checksum that matches.
func withChunk(g Group, segment []byte, column int, chunk []byte) (Group, []byte) {
	var group []byte
	rest := segment[g.Offset:]
	for i, size := range g.chunks {
		part := rest[:size]
		if rest = rest[size:]; i == column {
			part = chunk
		}
		group, g.chunks[i] = append(group, part...), int64(len(part))
	}
	g.Bytes, g.crc = int64(len(group)), checksum(group)
	return g, group
}

func thriftNumbers(numbers ...int) (out []byte) {
	for _, n := range numbers {
		out = binary.AppendVarint(append(out, 0x15), int64(n))
	}
	return out
}

func forgePage(slots int, encoding parquet.Encoding, body []byte) []byte {
	frame, runs := zframe.Append(nil, body), int(parquet.Encodings.RLE)
	return slices.Concat(thriftNumbers(0, len(body), len(frame)), []byte{0x2c}, thriftNumbers(slots, int(encoding), runs, runs), []byte{0, 0}, frame)
}

func levels(runs ...byte) []byte {
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(runs))), runs...)
}

// huge is a size that forged input claims.
const huge = 1 << 26

func requireCheapRefusal(t *testing.T, parse func() error) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := parse()
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, ErrCorrupt) || spent >= huge {
		t.Fatalf("got %v, after allocating %d bytes", err, spent)
	}
}

func TestAPageThatLiesIsRefusedCheaply(t *testing.T) {
	const rows = 6
	plain, delta := parquet.Encodings.Plain, parquet.Encodings.DeltaBinaryPacked
	data, ref := writeSegment(t, 0, 1<<34, awkwardRows())
	footer, _ := readSegment(t, data, ref)
	nulls, present, block := levels(2*rows, 0), levels(2*rows, 1), make([]byte, 8)
	honest := forgePage(rows, plain, nulls)
	g, group := withChunk(footer.Groups[0], data, columnKey, honest)
	if _, err := g.Decode(group); err != nil {
		t.Fatalf("an honest page: %v", err)
	}
	empty := zframe.Append(nil, block)
	for name, c := range map[string]struct {
		column int
		chunk  []byte
	}{
		"a huge delta block":   {columnOffset, forgePage(rows, delta, append(appendUvarints(nil, huge, 1, rows, 0), block...))},
		"countless miniblocks": {columnOffset, forgePage(rows, delta, append(appendUvarints(nil, 128, huge, rows, 0), block...))},
		"countless lengths": {columnKey, forgePage(rows, parquet.Encodings.DeltaLengthByteArray,
			slices.Concat(present, appendUvarints(nil, 128, 4, huge, 0), block))},
		"a huge dictionary": {columnProducerID,
			slices.Concat(thriftNumbers(2, len(block), len(empty)), []byte{0x4c}, thriftNumbers(huge, 0), []byte{0, 0}, empty, honest)},
		"a huge stored size":   {columnKey, slices.Concat(thriftNumbers(0, len(nulls), huge), honest[bytes.IndexByte(honest, 0x2c):])},
		"a huge size":          {columnKey, slices.Concat(thriftNumbers(0, huge), honest[len(thriftNumbers(0, len(nulls))):])},
		"bytes after the page": {columnKey, append(bytes.Clone(honest), 0)},
		"no levels":            {columnKey, forgePage(rows, plain, levels())},
		"too few levels":       {columnKey, forgePage(rows, plain, levels(2, 0))},
		"an empty run":         {columnKey, forgePage(rows, plain, levels(0, 0, 2*rows, 0))},
		"a cut run of bits":    {columnKey, forgePage(rows, plain, levels(3))},
	} {
		t.Run(name, func(t *testing.T) {
			g, group := withChunk(footer.Groups[0], data, c.column, c.chunk)
			requireCheapRefusal(t, func() error { _, err := g.Decode(group); return err })
		})
	}
}

func TestARequiredColumnNeedsAllItsDeltas(t *testing.T) {
	if checkPage(parquetSchema.Column(columnPartition), 6, parquet.Encodings.DeltaBinaryPacked, appendUvarints(nil, 128, 4, 0, 0)) == nil {
		t.Fatal("Arrow would wait for them for ever")
	}
}

// The target compresses the page itself, or few inputs would get past zstd.
func FuzzPageBody(f *testing.F) {
	data, ref := writeSegment(f, 0, 1<<34, awkwardRows())
	footer, _ := readSegment(f, data, ref)
	sound := footer.Groups[0]
	slots := func(column int) int64 {
		if column == columnHeaderKey || column == columnHeaderValue {
			return sound.headerSlots
		}
		return sound.Rows
	}
	rest := data[sound.Offset:]
	for column, size := range sound.chunks {
		page, _ := onlyPage(rest[:size], slots(column))
		body, err := zframe.Expand(nil, page)
		if page == nil || err != nil {
			f.Fatalf("column %d has the page %x: %v", column, page, err)
		}
		f.Add(uint8(column), true, body)
		f.Add(uint8(column), false, body)
		rest = rest[size:]
	}
	f.Fuzz(func(t *testing.T, index uint8, delta bool, body []byte) {
		column, encoding := int(index)%columnCount, parquet.Encodings.Plain
		if delta {
			encoding = parquet.Encodings.DeltaBinaryPacked
		}
		g, group := withChunk(sound, data, column, forgePage(int(slots(column)), encoding, body))
		_, err := g.Decode(group)
		requireKnownError(t, err)
	})
}
