package segment

import (
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/segment/internal/zframe"
)

// A block has a list, which is one zstd frame, and then the batches that came compressed. Both
// kinds of batch share a block, so a producer that mixes them doesn't splinter the index.
//
//	block:      | list, compressed | outside batch ... |
//	list entry: | place 1 | append time, less the run's previous one: zigzag varint | batch, if inside |
const (
	placeInside  = 0
	placeOutside = 1
)

// Block locates a block, the unit that is checksummed and so the least that can be read.
type Block struct {
	Offset, Size int64

	frameBytes int64 // The list as stored.
	listBytes  int64 // The list once decompressed.
	crc        uint32
}

// Check reports whether data is this block, undamaged.
func (b Block) Check(data []byte) error {
	if int64(len(data)) != b.Size || checksum(data) != b.crc {
		return corrupt("the block at bytes %d to %d fails its checksum", b.Offset, b.Offset+b.Size)
	}
	return nil
}

// Open decompresses a block that has passed Check. The content aliases data and one fresh buffer.
func (b Block) Open(data []byte) (Content, error) {
	if int64(len(data)) != b.Size {
		return Content{}, corrupt("the block at byte %d has %d of its %d bytes", b.Offset, len(data), b.Size)
	}
	list, err := zframe.Expand(nil, data[:b.frameBytes])
	if err != nil {
		return Content{}, corrupt("the block at byte %d: zstd: %v", b.Offset, err)
	}
	if int64(len(list)) != b.listBytes {
		return Content{}, corrupt("the block at byte %d expands to %d bytes, not %d", b.Offset, len(list), b.listBytes)
	}
	return Content{list: list, outside: data[b.frameBytes:]}, nil
}

// Content is an opened block.
type Content struct{ list, outside []byte }

// FreshBytes returns the memory that opening the block took.
func (c Content) FreshBytes() int { return cap(c.list) }

// Batches calls visit with each batch of a run of this block, in order, until it returns false.
func (c Content) Batches(run *Run, visit func(b batch.Batch, appendTime int64) bool) error {
	list, outside := fields{data: run.list.of(c.list)}, run.outside.of(c.outside)
	next, appendTime := run.Start, int64(0)
	for len(list.data) > 0 {
		source := &list.data
		if list.upTo(placeOutside) == placeOutside {
			source = &outside
		}
		appendTime += list.signed()
		b, rest, err := batch.Cut(*source)
		if list.bad || err != nil || b.BaseOffset() < next || b.EndOffset() <= b.BaseOffset() || b.EndOffset() > run.End {
			return corrupt("block %d has no sound batch after offset %d of %v", run.Block, next, run.Partition)
		}
		if !visit(b, appendTime) {
			return nil
		}
		*source, next = rest, b.EndOffset()
	}
	if next != run.End || len(outside) > 0 {
		return corrupt("block %d ends %v at offset %d, and the index at %d", run.Block, run.Partition, next, run.End)
	}
	return nil
}

// window is a range of bytes within one part of a block.
type window struct{ at, bytes uint32 }

func (w window) end() int64 { return int64(w.at) + int64(w.bytes) }

// of returns nil if part is too short, as it may be if it is of another block.
func (w window) of(part []byte) []byte {
	if w.end() > int64(len(part)) {
		return nil
	}
	return part[w.at:w.end()]
}
