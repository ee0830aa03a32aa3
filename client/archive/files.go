package archive

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/silt/silt/client"
	"github.com/silt/silt/client/internal/selection"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/iceberg"
)

// File is one Parquet segment. It covers the offsets from Start up to End, and has Rows of them.
type File struct {
	// URL is a path or an s3:// URL.
	URL         string
	Partition   int32
	Start, End  int64
	Rows, Bytes int64
}

// Files yields the snapshot's segments that overlap what the options select, in order. No two
// hold the same record. They may hold records outside the selection, and lack those from a
// partition's Archived offset on, which are still in packs. Key is ignored.
func (b *Bucket) Files(ctx context.Context, topic string, options ...client.ReadOption) iter.Seq2[File, error] {
	return func(yield func(File, error) bool) {
		o := selection.Gather(options)
		t, partitions, err := b.selected(topic, &o)
		var failures selection.Failures
		wanted := true
		for _, p := range partitions {
			failure := b.files(ctx, t, p, &o, func(f File) bool {
				wanted = yield(f, nil)
				return wanted
			})
			if !wanted {
				return
			}
			if err = context.Cause(ctx); err != nil {
				break
			}
			if failure != nil {
				failures.Add(public(failure))
			}
		}
		if err := failures.JoinedWith(err); err != nil {
			yield(File{}, err)
		}
	}
}

func (b *Bucket) files(ctx context.Context, t topic, p int32, o *selection.Options, yield func(File) bool) error {
	s, err := b.span(ctx, t, p, o)
	switch {
	case err != nil:
		return err
	case s.start >= s.end:
		return s.short
	case s.start < t.Start(p):
		return apierr.Overtaken(t.GetName(), p, s.start, t.Start(p))
	}
	for ref, err := range b.trees.Walk(ctx, t.partition(p), t.Tree(p), s.start) {
		if errors.Is(err, bucket.ErrNotFound) {
			// Going on in a later snapshot could list a merged segment after its parts.
			if _, err = b.newer(ctx, t, err); err == nil {
				err = errors.New("the segments may have been rewritten since the snapshot; list again")
			}
		}
		if err != nil {
			return fmt.Errorf("listing topic %q, partition %d: %w", t.GetName(), p, err)
		}
		if ref.Start >= s.end || ref.Name != "" && !yield(File{b.store.URL(ref.Name), p, ref.Start, ref.End, ref.Rows, ref.Size}) {
			break
		}
	}
	return s.short
}

// IcebergMetadata returns the path or s3:// URL of the current metadata file of a topic's table.
func (b *Bucket) IcebergMetadata(ctx context.Context, topic string) (string, error) {
	t, err := b.topic(topic)
	if err != nil {
		return "", err
	}
	name, err := iceberg.Current(ctx, b.store, t.GetId())
	if err != nil {
		return "", fmt.Errorf("the Iceberg table of topic %q: %w", topic, err)
	}
	return b.store.URL(name), nil
}
