package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/tree"
)

// maxDraftBytes bounds the packs of one commit, and so the work that a crash undoes.
const maxDraftBytes = 2 << 30

// archiveDue archives once a partition has waited long enough. The others then go with it, since
// they share its packs. After a round that was cut short they don't: the first partitions would
// have new packs each time, and the last would never be reached.
func (a *Archiver) archiveDue(ctx context.Context) error {
	now, after := a.cfg.Now().UnixMilli(), a.cfg.After.Milliseconds()
	var sound, retried []place
	var oldest int64
	due := false
	cutShort, _ := a.troubles.state(task{job: archiving})
	for at := range a.owned(a.cfg.Meta.View(), "") {
		packs := at.packs()
		switch failing, resting := a.troubles.state(at.task(archiving)); {
		case len(packs) == 0:
			a.troubles.note(ctx, at.task(archiving), nil)
		case !failing:
			// A pack from the future was stamped by a clock that is wrong.
			age := now - packs[0].MaxAppend
			if ripe := age >= after || age < -after; ripe || !cutShort {
				sound, oldest, due = append(sound, at), max(oldest, age), due || ripe
			}
		case !resting:
			retried = append(retried, at)
		}
	}
	if a.noteBacklog(now, oldest); due {
		retried = append(retried, sound...)
	}
	if len(retried) == 0 {
		return nil
	}
	_, err := a.round(ctx, retried)
	return err
}

// Archive returns once everything that was flushed before the call is in segments, and nothing that
// was trimmed, for the agent's partitions of a topic, or of all if the id is "".
// A partition that moves meanwhile is passed over.
func (a *Archiver) Archive(ctx context.Context, topicID string) error {
	defer a.hurry()()
	v, err := a.sync(ctx)
	if err != nil {
		return err
	}
	for places := slices.Collect(a.owned(v, topicID)); ; {
		places = slices.DeleteFunc(places, func(was place) bool {
			at, ok := a.refresh(was)
			return !ok || at.topic.Archived(at.Index) >= was.topic.Flushed(at.Index)
		})
		if len(places) == 0 {
			return a.finishTrims(ctx, slices.Collect(a.owned(v, topicID)))
		}
		if failure, err := a.round(ctx, places); err != nil || failure != nil {
			return cmp.Or(err, failure)
		}
	}
}

// round turns the partitions' packs into segments. failure is the first that stopped one
// partition, and err one that stopped them all.
func (a *Archiver) round(ctx context.Context, places []place) (failure, err error) {
	slices.SortFunc(places, func(a, b place) int { return a.Compare(b.Partition) })
	note := func(d *draft, err error) {
		if a.troubles.note(ctx, d.task(archiving), err); err != nil && !overtaken(err) && failure == nil {
			failure = fmt.Errorf("archive partition %d of topic %q: %w", d.Index, d.topic.GetName(), err)
		}
	}
	err = a.inTurn(ctx, func() error {
		var drafts []*draft
		var inputs []input
		for _, at := range places {
			if d, err := a.draft(at); err == nil && len(d.packs()) > 0 {
				drafts, inputs = append(drafts, d), append(inputs, input{d.Partition, firstBytes(d.packs(), maxDraftBytes)})
			}
		}
		stage, scratch, pacer := a.newStage(inputs), a.newScratch(), a.newPacer()
		defer stage.close()
		defer scratch.reset()
		// unread holds why a draft covers only the first of its packs.
		unread := map[*draft]error{}
		c := commits{a: a, done: func(d *draft, err error) {
			a.setGrown(d.Partition, true)
			note(d, cmp.Or(err, unread[d]))
		}}
		for i, d := range drafts {
			if _, here := a.refresh(d.place); !here { // a round may take minutes
				continue
			}
			out := &output{draft: d, scratch: scratch, pacer: pacer, start: inputs[i].extents[0].Start}
			var err error
			if unread[d], err = out.copyPacks(ctx, stage, i); err != nil {
				d.abandon(ctx)
				return errors.Join(err, c.flush(ctx))
			}
			if err = unread[d]; len(out.refs) > 0 {
				err = d.extend(ctx, out.refs)
			}
			if err != nil {
				d.abandon(ctx)
				note(d, err)
			} else if err := c.add(ctx, d); err != nil {
				return err
			}
		}
		return c.flush(ctx)
	})
	return failure, err
}

// firstBytes returns the first extents that have about so many bytes; at least one.
func firstBytes(extents []segment.Extent, limit int64) []segment.Extent {
	for i, extent := range extents {
		if limit -= extent.Bytes; limit <= 0 {
			return extents[:i+1]
		}
	}
	return extents
}

// copyPacks writes the segments of one of a stage's inputs, up to the first pack that can't be read.
func (o *output) copyPacks(ctx context.Context, s *stage, input int) (unread, err error) {
	end := o.start
	for i, extent := range s.inputs[input].extents {
		piece, err := s.piece(ctx, cursor{input, i})
		if err != nil {
			return nil, err
		}
		if unread = piece.err; unread != nil {
			break
		}
		var failed error
		err = s.rows(piece, func(row segment.Row) bool {
			if row.Offset < extent.Start { // trimmed
				return true
			}
			if o.full() {
				failed = o.cut(ctx, row.Offset)
			}
			if failed == nil {
				failed = o.add(ctx, row)
			}
			return failed == nil
		})
		if failed != nil {
			return nil, failed
		}
		if err != nil { // some of its rows may be in the segment already
			o.refs = nil
			return piece.explain(err), nil
		}
		end = extent.End
	}
	return unread, o.cut(ctx, end)
}

// extend adds segments to the draft's tree.
func (d *draft) extend(ctx context.Context, refs []segment.SegmentRef) error {
	// After a trim past the archive's end, the old segments may not all be dropped yet.
	if span := d.tree.Span(); span.Start < span.End && span.End < refs[0].Start {
		refs = slices.Insert(refs, 0, segment.Gap(span.End, refs[0].Start))
	}
	return d.edit(ctx, tree.Change{Append: refs})
}
