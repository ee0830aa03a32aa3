package archive

import (
	"context"
	"fmt"
	"slices"

	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
)

// maxSkippedBytes is the most that a range takes in of other agents' partitions to save a request.
const maxSkippedBytes = 512 << 10

// fetcher reads parts of packs, in order and in large ranges.
type fetcher struct {
	a     *Archiver
	pacer *pacer
	// indexes keeps those that fit, for the next window.
	indexes     map[string]*segment.Index
	indexMemory int64

	// data holds the current pack's bytes from offset on.
	data   []byte
	offset int64
}

func (a *Archiver) newFetcher() fetcher {
	return fetcher{a: a, pacer: a.newPacer(), indexes: map[string]*segment.Index{}}
}

// need is one run of a piece.
type need struct {
	piece *piece
	run   *segment.Run
}

// fetch passes the batches of some pieces of one pack to put. What is wrong with the pack goes to
// the pieces that it concerns; its own error is put's, or ctx's.
func (f *fetcher) fetch(ctx context.Context, pieces []*piece, put func(*piece, batch.Batch, int64) error) error {
	ref := *pieces[0].extent.Pack
	index, unreachable := f.index(ctx, ref)
	var needs []need
	for _, p := range pieces {
		if unreachable != nil {
			p.err = p.explain(unreachable)
			continue
		}
		for i, limit := index.Find(p.partition, 0, p.extent.End); i < limit; i++ {
			needs = append(needs, need{p, &index.Runs[i]})
		}
	}
	f.data = f.data[:0]
	var content segment.Content
	var blockErr, failed error
	for i, n := range needs {
		if i == 0 || n.run.Block != needs[i-1].run.Block {
			block := index.Blocks[n.run.Block]
			if unreachable == nil {
				unreachable = f.reach(ctx, ref, index, needs[i:])
			}
			if blockErr = unreachable; blockErr == nil {
				content, blockErr = f.open(block)
			}
		}
		err := blockErr
		if err == nil {
			err = content.Batches(n.run, func(b batch.Batch, appendTime int64) bool {
				if failed = put(n.piece, b, appendTime); failed == nil {
					failed = f.pacer.step(ctx, len(b))
				}
				return failed == nil
			})
		}
		if failed != nil {
			return failed
		}
		if err != nil && n.piece.err == nil {
			n.piece.err = n.piece.explain(err)
		}
	}
	// The pack is about to become garbage, so nothing may have been passed over.
	for _, p := range pieces {
		if p.err != nil || p.batchBytes == p.extent.Bytes {
			continue
		}
		// A restore makes a pack's record from its index, which gives only an estimate of the bytes.
		if restored := index.ClusterID != f.a.cfg.Meta.View().Cluster.GetId(); !restored || p.batchBytes == 0 {
			p.err = p.explain(fmt.Errorf("%w: it has %d bytes of records there, and the metadata %d", segment.ErrCorrupt, p.batchBytes, p.extent.Bytes))
		}
	}
	return context.Cause(ctx)
}

func (f *fetcher) index(ctx context.Context, ref segment.PackRef) (*segment.Index, error) {
	if index := f.indexes[ref.Name]; index != nil {
		return index, nil
	}
	if err := ref.Check(); err != nil {
		return nil, err
	}
	tail := make([]byte, ref.IndexBytes)
	if err := f.a.cfg.Bucket.ReadAt(ctx, ref.Name, tail, ref.Size-ref.IndexBytes); err != nil {
		return nil, err
	}
	index, err := segment.ParseIndex(ref, tail)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(f.a.cfg.Meta.View().ClusterIDs(), index.ClusterID) {
		return nil, fmt.Errorf("%w: it belongs to cluster %s", segment.ErrCorrupt, index.ClusterID)
	}
	if memory := f.indexMemory + segment.IndexMemory(ref); memory <= f.a.cfg.MemoryBytes/8 {
		f.indexes[ref.Name], f.indexMemory = index, memory
	}
	return index, nil
}

// reach makes sure that data has the first need's block, and fetches those that follow along with it.
func (f *fetcher) reach(ctx context.Context, ref segment.PackRef, index *segment.Index, needs []need) error {
	first := index.Blocks[needs[0].run.Block]
	end := first.Offset + first.Size
	if first.Offset >= f.offset && end <= f.offset+int64(len(f.data)) {
		return nil
	}
	for _, n := range needs {
		block := index.Blocks[n.run.Block]
		if block.Offset-end > maxSkippedBytes || block.Offset+block.Size-first.Offset > f.a.cfg.MemoryBytes/8 {
			break
		}
		end = block.Offset + block.Size
	}
	size := int(end - first.Offset)
	f.data, f.offset = slices.Grow(f.data[:0], size)[:size], first.Offset
	return f.a.cfg.Bucket.ReadAt(ctx, ref.Name, f.data, f.offset)
}

func (f *fetcher) open(block segment.Block) (segment.Content, error) {
	data := f.data[block.Offset-f.offset:][:block.Size]
	if err := block.Check(data); err != nil {
		return segment.Content{}, err
	}
	return block.Open(data)
}
