package archive

import (
	"context"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/tree"
)

// maxInputs bounds the segments of one rewrite, and so the garbage of its commit.
const maxInputs = 64

func extentsOf(refs []segment.SegmentRef) (extents []segment.Extent, span segment.Span) {
	for i := range refs {
		extents, span = append(extents, refs[i].Extent()), span.Join(refs[i].Span)
	}
	return extents, span
}

// rewrite replaces adjacent segments with one that has the same offsets, less the rows before the
// partition's start and those that drop picks. It returns how many drop picked. If there is a drop
// and it picks none, the segments stay as they are.
func (d *draft) rewrite(ctx context.Context, old []segment.SegmentRef, drop func(*segment.Row) bool) (dropped int64, err error) {
	extents, span := extentsOf(old)
	out := &output{draft: d, scratch: d.a.newScratch(), pacer: d.a.newPacer(), merged: true, start: span.Start}
	defer out.scratch.reset()
	if span.Start == d.tree.Span().Start {
		out.start = max(span.Start, min(d.next.GetStart(), span.End-1))
	}
	reader := d.a.newReader()
	defer reader.Close()

	var seen int64
	for row, err := range reader.Rows(ctx, d.Partition, extents, span.Start, span.End) {
		switch seen++; {
		case err != nil:
		case drop != nil && drop(&row):
			dropped, err = dropped+1, out.pacer.step(ctx, row.Size())
		case row.Offset >= d.next.GetStart():
			err = out.add(ctx, row)
		}
		if err != nil {
			return 0, err
		}
	}
	// The inputs are about to become garbage, so nothing may have been passed over.
	if seen != span.Rows {
		return 0, apierr.New(apierr.Damaged, "the segments of offsets %d to %d gave %d of their %d records", span.Start, span.End-1, seen, span.Rows)
	}
	if drop != nil && dropped == 0 {
		return 0, nil
	}
	if err := out.cut(ctx, span.End); err != nil {
		return 0, err
	}
	return dropped, d.edit(ctx, tree.Change{Old: old, New: out.refs})
}
