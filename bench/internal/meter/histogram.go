// Package meter holds the instruments that the load generator and the harness share.
package meter

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Each power of two is split into 2^precisionBits buckets, so a quantile is off by under 1%.
const precisionBits = 7

// Histogram counts durations in constant memory. It is safe for concurrent use, and its zero
// value is ready.
type Histogram struct {
	counts [(64 - precisionBits) << precisionBits]atomic.Int64
}

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) {
	nanos := uint64(max(d, 0))
	shift := max(bits.Len64(nanos)-precisionBits-1, 0)
	h.counts[shift<<precisionBits+int(nanos>>shift)].Add(1)
}

// Quantile returns the duration that a share q of the counted ones don't exceed, or 0 if there is none.
func (h *Histogram) Quantile(q float64) time.Duration {
	var total int64
	for i := range h.counts {
		total += h.counts[i].Load()
	}
	rank := max(int64(math.Ceil(q*float64(total))), 1)
	for i := range h.counts {
		if rank -= h.counts[i].Load(); rank <= 0 {
			shift := max(i>>precisionBits-1, 0)
			return time.Duration(uint64(i-shift<<precisionBits+1)<<shift - 1)
		}
	}
	return 0
}
