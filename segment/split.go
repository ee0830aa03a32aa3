package segment

import (
	"math"

	"github.com/apache/arrow/go/v17/parquet"

	"github.com/silt/silt/segment/batch"
)

// SplitBatches is Batches for a reader that takes split batches: the values stay compressed, as they are stored.
func (g *Group) SplitBatches(data []byte) ([]batch.Batch, error) {
	var b batch.Batch
	if err := g.borrow(data, batchColumns&^(1<<columnValue|1<<columnLeaderEpoch), func(rows []Row) { b = g.split(data, rows) }); err != nil {
		return nil, err
	} else if b == nil {
		return g.Batches(data)
	}
	return []batch.Batch{b}, nil
}

// split returns nil if the group doesn't fit one split batch.
func (g *Group) split(data []byte, rows []Row) batch.Batch {
	values := data
	for _, size := range g.chunks[:columnValue] {
		values = values[size:]
	}
	page, encoding := onlyPage(values[:g.chunks[columnValue]], g.Rows)
	first, last := &rows[0], &rows[len(rows)-1]
	if page == nil || encoding != parquet.Encodings.Plain || last.Offset-first.Offset >= math.MaxInt32 {
		return nil
	}
	var builder batch.Builder
	for i := range rows {
		builder.AddAt(rows[i].Record, int32(rows[i].Offset-first.Offset))
	}
	b := builder.BuildSplit(page)
	b.SetBaseOffset(first.Offset)
	return b
}
