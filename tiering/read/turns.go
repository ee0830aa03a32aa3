package read

import (
	"cmp"
	"sync"

	"github.com/silt/silt/segment"
)

// A cache can't read ahead in a thousand partitions at once, and small GETs cost too much. So the
// wants of a call take turns, each long enough to be worth the GETs that find its place.
const (
	// A turn ends with the segment that brings it to this many stored bytes.
	turnBytes       = 32 << 20
	maxTurnSegments = 64

	// Two generations of this many positions are remembered.
	maxPositions = 32 << 10
)

func turnCost(ref *segment.SegmentRef) int64 { return max(ref.Size, turnBytes/maxTurnSegments) }

// turn is a want's standing. The zero turn is that of a want that was never served.
type turn struct {
	served int64 // The tick of the call that last served it.
	began  int64 // The tick at which its turn began; 0 between turns.
	bytes  int64 // Of the segments that it has finished in this turn.
}

// compare puts the turns under way first, and then those who have waited longest.
func (t turn) compare(u turn) int {
	if t.began != 0 && u.began != 0 {
		return cmp.Compare(t.began, u.began)
	}
	return cmp.Or(cmp.Compare(u.began, t.began), cmp.Compare(t.served, u.served))
}

// bookmark is where a call left a want, and so where its next call will begin.
type bookmark struct {
	partition segment.Partition
	offset    int64
}

// turns remembers wants from one call to the next. Losing one costs only order and read-ahead.
type turns struct {
	mu           sync.Mutex
	tick         int64
	recent, past map[bookmark]turn
}

// recall returns the wants' turns, and a tick for the call.
func (ts *turns) recall(wants []Want) (turns []turn, tick int64) {
	turns = make([]turn, len(wants))
	ts.mu.Lock()
	defer ts.mu.Unlock()
	for w := range wants {
		at, known := bookmark{wants[w].Partition, wants[w].Offset}, false
		if turns[w], known = ts.recent[at]; known {
			continue
		}
		if turns[w], known = ts.past[at]; known {
			ts.put(at, turns[w])
		}
	}
	ts.tick++
	return turns, ts.tick
}

// move records the turn of a want that has reached next.
func (ts *turns) move(want *Want, next int64, t turn) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	delete(ts.recent, bookmark{want.Partition, want.Offset})
	delete(ts.past, bookmark{want.Partition, want.Offset})
	ts.put(bookmark{want.Partition, next}, t)
}

func (ts *turns) put(at bookmark, t turn) {
	if ts.recent == nil || len(ts.recent) == maxPositions {
		ts.recent, ts.past = map[bookmark]turn{}, ts.recent
	}
	ts.recent[at] = t
}
