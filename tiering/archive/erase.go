package archive

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/read"
	"github.com/silt/silt/tiering/tree"
)

// Erased is what an erasure did on one agent.
type Erased struct {
	// Partitions lists those that are done. One that moved meanwhile is left to its new owner.
	Partitions []int32
	// Records were removed, by rewriting Segments.
	Records, Segments int64
}

// Erase archives the agent's partitions of a topic, and rewrites their segments without a key's
// records. What held those is garbage then, or a pack that Sweep retires once its other ranges are
// archived. No earlier upload for a partition that is done can be committed any more.
func (a *Archiver) Erase(ctx context.Context, topicID string, key []byte) (erased Erased, err error) {
	defer a.hurry()()
	v, err := a.sync(ctx)
	if err != nil {
		return erased, err
	}
	// Only a partition that is here from before the archiving is sure to have had it.
	places := slices.Collect(a.owned(v, topicID))
	if err := a.Archive(ctx, topicID); err != nil {
		return erased, err
	}
	key = append([]byte{}, key...) // nil would match every key
	var clean []place
	for _, at := range places {
		if err := a.eraseIn(ctx, at, key, &erased); err == nil {
			clean = append(clean, at)
		} else if !overtaken(err) {
			return erased, fmt.Errorf("erase in partition %d of topic %q: %w", at.Index, at.topic.GetName(), err)
		}
	}
	c := commits{a: a, done: func(d *draft, err error) {
		if err == nil {
			erased.Partitions = append(erased.Partitions, d.Index)
		}
	}}
	err = a.inTurn(ctx, func() error {
		for _, at := range clean {
			if d, err := a.draft(at); err == nil {
				if err := c.add(ctx, d); err != nil {
					return err
				}
			}
		}
		return c.flush(ctx)
	})
	return erased, err
}

// eraseIn goes through a partition's segments a turn at a time. A merge in between may bring
// offsets that were passed into the next segment, but never the other way round.
func (a *Archiver) eraseIn(ctx context.Context, at place, key []byte, erased *Erased) error {
	flushed := at.topic.Flushed(at.Index)
	at, ok := a.refresh(at)
	if !ok || at.topic.Archived(at.Index) < flushed {
		return errMoved
	}
	for from, end := int64(0), at.topic.Tree(at.Index).Span().End; from < end; {
		var dropped int64
		err := a.revise(ctx, at, func(d *draft) (bool, error) {
			refs, err := d.segments(ctx, from, maxInputs)
			if err != nil || len(refs) == 0 {
				from = end
				return false, err
			}
			if refs[0].End <= d.next.GetStart() { // trimmed, and not dropped yet
				return true, d.edit(ctx, tree.Change{DropBefore: d.next.GetStart()})
			}
			i, err := d.firstWith(ctx, refs, key)
			if err != nil || i < 0 {
				from = refs[len(refs)-1].End
				return false, err
			}
			from = refs[i].End
			dropped, err = d.rewrite(ctx, refs[i:i+1], func(row *segment.Row) bool { return row.Key != nil && bytes.Equal(row.Key, key) })
			return dropped > 0, err
		})
		if err != nil {
			return err
		}
		erased.Records, erased.Segments = erased.Records+dropped, erased.Segments+min(dropped, 1)
	}
	return nil
}

// firstWith returns the index of the first segment that has a record with a key, or -1.
func (d *draft) firstWith(ctx context.Context, refs []segment.SegmentRef, key []byte) (int, error) {
	reader := d.a.newReader()
	defer reader.Close()
	extents, span := extentsOf(refs)
	for rows, err := range reader.Scan(ctx, read.Want{Partition: d.Partition, Offset: span.Start, Extents: extents, Key: key}, span.End) {
		if err != nil {
			return -1, err
		}
		if len(rows) > 0 {
			return slices.IndexFunc(refs, func(ref segment.SegmentRef) bool { return ref.End > rows[0].Offset }), nil
		}
	}
	return -1, nil
}
