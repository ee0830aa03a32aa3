package segment

import "sort"

// Index says what a pack holds and where. It is read-only.
type Index struct {
	ClusterID string
	Blocks    []Block // Adjacent, from the pack's first byte.
	Runs      []Run   // By partition and then offset, which is also the order of their bytes.

	checkpoint []Block // Adjacent, after Blocks; their lists, joined, are the checkpoint.
}

// Run is the batches that one partition has in one block. It may have holes, but not at its ends.
type Run struct {
	Partition  Partition
	Start, End int64
	MaxTime    int64
	Block      int

	list, outside window
}

// IndexMemory returns a bound on the memory that fetching and parsing ref's index takes. The
// densest item is a run, whose 72 bytes come from at least 8.
func IndexMemory(ref PackRef) int64 { return 10*ref.IndexBytes + 512 }

// Find returns the range of Runs that are p's and overlap the offsets from start to end.
func (ix *Index) Find(p Partition, start, end int64) (first, limit int) {
	first = sort.Search(len(ix.Runs), func(i int) bool {
		order := ix.Runs[i].Partition.Compare(p)
		return order > 0 || order == 0 && ix.Runs[i].End > start
	})
	limit = first
	for limit < len(ix.Runs) && ix.Runs[limit].Partition == p && ix.Runs[limit].Start < end {
		limit++
	}
	return first, limit
}

// CheckpointRange locates the checkpoint in the pack. Its size is 0 if the checkpoint is empty.
func (ix *Index) CheckpointRange() (offset, size int64) {
	offset = blocksEnd(ix.Blocks, 0)
	return offset, blocksEnd(ix.checkpoint, offset) - offset
}

// Checkpoint checks and decompresses the bytes of CheckpointRange.
func (ix *Index) Checkpoint(data []byte) ([]byte, error) {
	offset, size := ix.CheckpointRange()
	if int64(len(data)) != size {
		return nil, corrupt("the checkpoint has %d of its %d bytes", len(data), size)
	}
	var checkpoint []byte
	for _, b := range ix.checkpoint {
		stored := data[b.Offset-offset:][:b.Size]
		if err := b.Check(stored); err != nil {
			return nil, err
		}
		content, err := b.Open(stored)
		if err != nil {
			return nil, err
		}
		checkpoint = append(checkpoint, content.list...)
	}
	return checkpoint, nil
}

// blocksEnd returns where blocks that begin at start end.
func blocksEnd(blocks []Block, start int64) int64 {
	if len(blocks) == 0 {
		return start
	}
	last := blocks[len(blocks)-1]
	return last.Offset + last.Size
}
