package archive

import (
	"context"

	"github.com/silt/silt/segment"
)

// output writes a draft's segments, one after the other.
type output struct {
	draft   *draft
	scratch *scratch
	pacer   *pacer
	// merged says that its segments are not expected to be rewritten soon, whatever their size.
	merged bool

	// writer is nil until the segment that begins at start has a row.
	writer *segment.SegmentWriter
	start  int64
	refs   []segment.SegmentRef
}

func (o *output) add(ctx context.Context, row segment.Row) error {
	if o.writer == nil {
		o.scratch.reset()
		o.writer = segment.NewSegmentWriter(o.scratch, o.draft.a.cfg.Meta.View().Cluster.GetId(), o.draft.Partition, o.start)
	}
	if err := o.writer.Add(row); err != nil {
		return err
	}
	return o.pacer.step(ctx, row.Size())
}

func (o *output) full() bool {
	return o.writer != nil && o.writer.Size() >= o.draft.policy.segmentBytes
}

// cut ends the current segment at an offset, and uploads it.
func (o *output) cut(ctx context.Context, end int64) (err error) {
	if end <= o.start {
		return nil
	}
	d, ref := o.draft, segment.Gap(o.start, end)
	if o.writer != nil {
		if ref, err = o.writer.Finish(d.name(false, o.start, end), end); err != nil {
			return err
		}
		store := d.a.cfg.Bucket
		if o.merged || d.policy.large(ref) {
			store = d.a.cfg.Lasting
		}
		d.uploaded = append(d.uploaded, ref.Name)
		if err := store.Put(ctx, ref.Name, o.scratch, ref.Size); err != nil {
			return err
		}
		if err := o.scratch.check(); err != nil {
			return err
		}
	}
	o.writer, o.start, o.refs = nil, end, append(o.refs, ref)
	return nil
}
