package archive

import (
	"context"

	"github.com/silt/silt/segment"
)

const (
	// A merge whose result may be merged again takes at least minInputs segments, and gives every row
	// a segment with mergeGrowth times as many. A row is thus rewritten a logarithmic number of times.
	minInputs   = 8
	mergeGrowth = 4
)

// pickMerge looks at a partition's first unsettled segments, at most maxInputs. It returns a run to
// merge, if any, and how many of the segments are settled once that is done.
func (p policy) pickMerge(refs []segment.SegmentRef) (run []segment.SegmentRef, settled int) {
	for settled < len(refs) {
		rest := refs[settled:]
		n := p.fitting(rest)
		if p.large(rest[0]) || n == 1 && len(rest) > 1 {
			settled++
			continue
		}
		if n < len(rest) { // these will never have more to merge with
			return rest[:n], settled + n
		}
		for ; len(rest) >= minInputs; rest = rest[1:] {
			var largest, all int64
			for _, ref := range rest {
				largest, all = max(largest, ref.Rows), all+ref.Rows
			}
			if largest*mergeGrowth <= all {
				return rest, settled
			}
		}
		break
	}
	if len(refs) == maxInputs { // look further next time
		settled = max(settled, 1)
	}
	return nil, settled
}

// merge merges the small segments of a partition that has had some added.
func (a *Archiver) merge(ctx context.Context, at place) (err error) {
	more := a.setGrown(at.Partition, false)
	for more && err == nil {
		err = a.revise(ctx, at, func(d *draft) (bool, error) {
			refs, err := d.segments(ctx, max(d.next.GetSettled(), d.next.GetStart()), maxInputs)
			if err != nil {
				return false, err
			}
			run, settled := d.policy.pickMerge(refs)
			if settled > 0 {
				d.next.Settled = refs[settled-1].End
			}
			if run != nil {
				_, err = d.rewrite(ctx, run, nil)
			}
			// A few more segments to look at cost less than a commit.
			more = run != nil || settled >= minInputs || len(refs) == maxInputs
			return more, err
		})
	}
	if err != nil {
		a.setGrown(at.Partition, true)
	}
	return err
}

// setGrown returns what was set before.
func (a *Archiver) setGrown(p segment.Partition, grown bool) (was bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if was = a.grown[p]; grown {
		a.grown[p] = true
	} else {
		delete(a.grown, p)
	}
	return was
}
