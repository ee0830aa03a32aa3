package read

import (
	"errors"

	"github.com/silt/silt/segment"
)

// A window covers at most this many segments, however small, which leaves slots for other fetches.
const maxSegmentsAhead = maxFetches * 3 / 4

// No caller sees these.
var (
	errNotYet = errors.New("the fetch is under way")
	errNoRoom = errors.New("the cache has no room to read ahead")
)

// window starts the fetches that wants will need from the archive, until it is used up.
type window struct {
	cache      *cache
	holder     *holder
	left       int64
	leastBytes int64 // What a segment counts for, at least.
	decodes    int   // How many more row groups to turn into batches.
}

func newWindow(h *holder, bytes int64, decodes int) *window {
	return &window{cache: h.cache, holder: h, left: bytes, leastBytes: bytes/maxSegmentsAhead + 1, decodes: decodes}
}

// poll starts a fetch if there is room, and returns its entry if it is finished.
func (h *holder) poll(q request) (*entry, error) {
	switch e := h.cache.prefetch(h, q); {
	case e == nil:
		return nil, errNoRoom
	case !e.ready():
		return e, errNotYet
	default:
		return e, e.failed[q.first]
	}
}

// extentAt returns the extent that holds offset, or nil.
func extentAt(extents []segment.Extent, offset int64) *segment.Extent {
	for i := range extents {
		if e := &extents[i]; e.Start <= offset && offset < e.End {
			return e
		}
	}
	return nil
}

// cover reads ahead for a want from offset on, up to the segment that uses up turnLeft. If that is
// zero it starts only the next GET.
func (w *window) cover(want *Want, offset, turnLeft int64) {
	f := finder{cache: w.cache, want: want, get: w.holder.poll}
	for oneGet := turnLeft == 0; w.left > 0; {
		e := extentAt(want.Extents, offset)
		if e == nil || e.Pack != nil {
			return
		}
		s, err := f.find(*e, offset)
		before := w.left
		if err == nil && s.head != nil {
			err = w.coverGroups(&f, s, oneGet)
		} else if err != nil && want.Key == nil {
			w.left -= min(s.extent.Bytes, turnBytes) // Keeps the place of what can't be asked for yet.
		}
		w.left = min(w.left, before-w.leastBytes)
		if errors.Is(err, errNoRoom) {
			w.left = 0
		}
		if s.extent.Segment != nil {
			turnLeft -= turnCost(s.extent.Segment)
		}
		if turnLeft <= 0 || err != nil && s.extent.Manifest != nil {
			return
		}
		offset = s.end
	}
}

func (w *window) coverGroups(f *finder, s *spot, oneGet bool) error {
	whole, fetchedTo := s.head.first == wholePart, 0
	if whole {
		w.left, fetchedTo = w.left-s.head.bytes, len(s.source.footer.Groups)
	}
	for ; s.group != nil; f.moveTo(s, s.number+1) {
		if s.number >= fetchedTo && !w.cache.has(s.decodedKey()) {
			if w.left <= 0 {
				break
			}
			e := w.cache.prefetch(w.holder, f.groupsRequest(s))
			if e == nil {
				return errNoRoom
			}
			w.left, fetchedTo = w.left-e.bytes, e.limit
		}
		if w.decodes > 0 {
			w.decodes--
			_, _ = f.decoded(s) // Whoever needs the group meets the error.
		}
		if oneGet {
			break
		}
	}
	return nil
}
