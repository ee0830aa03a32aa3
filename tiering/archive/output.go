package archive

import (
	"context"
	"errors"
	"time"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/bucket"
)

// A failed upload ends a round and wastes what that has fetched, so it is first tried again.
const (
	uploadAttempts = 3
	uploadRest     = 200 * time.Millisecond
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
		// What follows a full segment is likely to be followed by one too, and then is never merged.
		store := d.a.cfg.Bucket
		if o.merged || len(o.refs) > 0 || d.policy.large(ref) {
			store = d.a.cfg.Lasting
		}
		d.uploaded = append(d.uploaded, ref.Name)
		if err := o.upload(ctx, store, ref); err != nil {
			return err
		}
		if err := o.scratch.check(); err != nil {
			return err
		}
	}
	o.writer, o.start, o.refs = nil, end, append(o.refs, ref)
	return nil
}

func (o *output) upload(ctx context.Context, store bucket.Store, ref segment.SegmentRef) error {
	for attempt := 1; ; attempt++ {
		err := store.Put(ctx, ref.Name, o.scratch, ref.Size)
		if err == nil || attempt == uploadAttempts || errors.Is(err, bucket.ErrSetup) || await.Sleep(ctx, uploadRest) != nil {
			return err
		}
	}
}
