package archive

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/silt/silt/client"
	"github.com/silt/silt/client/internal/selection"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/read"
)

// Check is the verdict on one object, as far as it holds or lists one partition's offsets from
// Start up to End.
type Check struct {
	URL        string
	Partition  int32
	Start, End int64
	// Records is how many were decoded.
	Records int64
	// Err is nil for a sound object. It matches client.ErrDamaged for one that is damaged or
	// missing, and client.ErrUnavailable if the bucket didn't serve it.
	Err error
}

// Verify fetches and decodes every manifest, segment and pack that the snapshot names for a topic,
// and yields a Check for each segment and pack, and for each manifest that fails. It goes on past
// damage. An error in the sequence means that it could not finish.
func (b *Bucket) Verify(ctx context.Context, topic string) iter.Seq2[Check, error] {
	return func(yield func(Check, error) bool) {
		t, partitions, err := b.selected(topic, &selection.Options{})
		if err != nil {
			yield(Check{}, err)
			return
		}
		b.reader.Forget() // What an earlier read fetched says nothing of what the bucket holds now.
		for check := range inParallel(ctx, partitions, func(ctx context.Context, p int32, send func(Check) bool) {
			v := verifier{b: b, topic: t, p: p, next: t.Start(p), end: t.Flushed(p), send: send}
			for errors.Is(v.extents(ctx, v.topic.Extents(p, v.next)), errSuperseded) {
				v.next = max(v.next, v.topic.Start(p))
			}
		}) {
			if errors.Is(check.Err, client.ErrTopicNotFound) {
				yield(Check{}, check.Err)
				return
			}
			if !yield(check, nil) {
				return
			}
		}
		if ctx.Err() != nil {
			yield(Check{}, context.Cause(ctx))
		}
	}
}

// errSuperseded restarts a walk in a later snapshot.
var errSuperseded = errors.New("superseded")

// verifier walks one partition. It has dealt with the offsets before next.
type verifier struct {
	b         *Bucket
	topic     topic
	p         int32
	next, end int64
	send      func(Check) bool
}

func (v *verifier) extents(ctx context.Context, extents []segment.Extent) error {
	for _, e := range extents {
		if e.End <= v.next || e.Start >= v.end || e.Object() == "" {
			continue
		}
		check := Check{URL: v.b.store.URL(e.Object()), Partition: v.p, Start: e.Start, End: e.End}
		var children []segment.Extent
		check.Records, children, check.Err = v.object(ctx, e)
		if errors.Is(check.Err, bucket.ErrNotFound) {
			// It may have been replaced, and then deleted in good order.
			if v.topic, check.Err = v.b.newer(ctx, v.topic, check.Err); check.Err == nil {
				return errSuperseded
			}
		}
		if check.Err = public(check.Err); len(children) > 0 {
			if err := v.extents(ctx, children); err != nil {
				return err
			}
		} else if !v.send(check) {
			return ctx.Err()
		}
		v.next = e.End
	}
	return nil
}

// object returns how many records an object holds, or for a manifest what it lists.
func (v *verifier) object(ctx context.Context, e segment.Extent) (records int64, children []segment.Extent, err error) {
	partition := v.topic.partition(v.p)
	switch {
	case e.Manifest != nil:
		manifest, err := v.b.trees.Manifest(ctx, partition, *e.Manifest)
		if err != nil {
			return 0, nil, err
		}
		for i := range manifest.Manifests {
			children = append(children, manifest.Manifests[i].Extent())
		}
		for i := range manifest.Segments {
			children = append(children, manifest.Segments[i].Extent())
		}
		return 0, children, nil
	case e.Segment != nil:
		footer, err := segment.VerifySegment(*e.Segment, objectReader{ctx, v.b.store, e.Segment.Name})
		if err != nil {
			return 0, nil, fmt.Errorf("object %s: %w", e.Segment.Name, err)
		}
		if footer.Partition != partition || !slices.Contains(v.b.snapshot.Load().View.ClusterIDs(), footer.ClusterID) {
			return 0, nil, apierr.New(apierr.Damaged, "object %s holds %v of cluster %s", e.Segment.Name, footer.Partition, footer.ClusterID)
		}
		// Other Parquet readers look for the footer at the object's end.
		if v.b.store.ReadAt(ctx, e.Segment.Name, make([]byte, 1), e.Segment.Size) == nil {
			return 0, nil, apierr.New(apierr.Damaged, "object %s is longer than its %d bytes", e.Segment.Name, e.Segment.Size)
		}
		return e.Segment.Rows, nil, nil
	}
	for rows, err := range v.b.reader.Scan(ctx, read.Want{Partition: partition, Offset: e.Start, Extents: []segment.Extent{e}}, e.End) {
		if err != nil {
			return records, nil, err
		}
		records += int64(len(rows))
	}
	return records, nil, nil
}

type objectReader struct {
	ctx   context.Context
	store bucket.Store
	name  string
}

func (r objectReader) ReadAt(p []byte, off int64) (int, error) {
	if err := r.store.ReadAt(r.ctx, r.name, p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}
