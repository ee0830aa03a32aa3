package segment

import (
	"bytes"
	"errors"
	"testing"

	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/segment/internal/zframe"
)

func requireKnownError(t *testing.T, err error) {
	if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrUnsupported) {
		t.Fatalf("error of no kind: %v", err)
	}
}

func FuzzPack(f *testing.F) {
	data, _ := packBytes(f, smallBatches(), []byte("state"))
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		_, err := unpack(data)
		requireKnownError(t, err)
	})
}

// The target writes the footer itself, or few inputs would get past the checksum.
func FuzzIndex(f *testing.F) {
	data, ref := packBytes(f, smallBatches(), []byte("state"))
	blocks := data[:ref.Size-ref.IndexBytes]
	f.Add(data[len(blocks) : len(data)-FooterBytes])
	f.Fuzz(func(t *testing.T, index []byte) {
		tail, _ := appendFooter(bytes.Clone(index))
		u, err := unpack(append(bytes.Clone(blocks), tail...))
		requireKnownError(t, err)
		if u.index == nil {
			return
		}
		for i, run := range u.index.Runs {
			if first, limit := u.index.Find(run.Partition, run.Start, run.End); first != i || limit != i+1 {
				t.Fatalf("run %d is found at %d to %d", i, first, limit)
			}
		}
	})
}

func FuzzBlock(f *testing.F) {
	inside, outside := smallBatches()[0].Batch, smallBatches()[1].Batch
	f.Add(append(append([]byte{placeInside, 2}, inside...), placeOutside, 2), []byte(outside), int64(3))
	f.Fuzz(func(t *testing.T, list, outside []byte, end int64) {
		_, err := Block{Size: int64(len(outside)), frameBytes: int64(len(outside))}.Open(outside)
		requireKnownError(t, err)

		frame := zframe.Append(nil, list)
		block := Block{Size: int64(len(frame) + len(outside)), frameBytes: int64(len(frame)), listBytes: int64(len(list))}
		content, err := block.Open(append(frame, outside...))
		if err != nil {
			t.Fatal(err)
		}
		run := Run{End: end, list: window{bytes: uint32(len(list))}, outside: window{bytes: uint32(len(outside))}}
		next := int64(0)
		err = content.Batches(&run, func(b batch.Batch, _ int64) bool {
			if b.BaseOffset() < next {
				t.Fatalf("offset %d came after %d", b.BaseOffset(), next)
			}
			next = b.EndOffset()
			return true
		})
		requireKnownError(t, err)
		if err == nil && next != end {
			t.Fatalf("stopped at %d of %d with no error", next, end)
		}
	})
}

func FuzzPageHeader(f *testing.F) {
	data, ref := writeSegment(f, 0, 20, awkwardRows()[:3])
	footer, _ := readSegment(f, data, ref)
	chunk := data[footer.Groups[0].Offset:]
	for _, size := range footer.Groups[0].chunks[:columnValue] {
		chunk = chunk[size:]
	}
	f.Add(chunk[:footer.Groups[0].chunks[columnValue]])
	f.Fuzz(func(t *testing.T, chunk []byte) {
		page, _ := onlyPage(chunk, 3)
		if longer, _ := onlyPage(chunk, 4); !bytes.HasSuffix(chunk, page) || page != nil && longer != nil {
			t.Fatalf("got the page %x", page)
		}
	})
}
