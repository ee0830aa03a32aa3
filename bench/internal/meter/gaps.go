package meter

import (
	"slices"
	"sync"
	"time"
)

// Gaps finds the longest silence in each of several streams of events, such as the acks of a
// topic's partitions. It is safe for concurrent use.
type Gaps struct {
	mu      sync.Mutex
	last    []time.Time
	longest []time.Duration
}

// NewGaps starts to watch n streams.
func NewGaps(n int) *Gaps {
	g := &Gaps{last: make([]time.Time, n), longest: make([]time.Duration, n)}
	g.Reset()
	return g
}

// Reset forgets all that came before now.
func (g *Gaps) Reset() {
	g.mu.Lock()
	defer g.mu.Unlock()
	clear(g.longest)
	for i := range g.last {
		g.last[i] = time.Now()
	}
}

// Event ends a stream's silence.
func (g *Gaps) Event(stream int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	g.longest[stream] = max(g.longest[stream], now.Sub(g.last[stream]))
	g.last[stream] = now
}

// Longest returns each stream's longest silence, counting the one that still lasts.
func (g *Gaps) Longest() []time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	longest := slices.Clone(g.longest)
	for i, last := range g.last {
		longest[i] = max(longest[i], time.Since(last))
	}
	return longest
}

// AllSince reports whether every stream has had an event after t.
func (g *Gaps) AllSince(t time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(g.last, func(last time.Time) bool { return !last.After(t) })
}
