package meter

import (
	"context"
	"iter"
	"time"
)

// Pace yields 0, 1, 2 and so on until ctx ends, each with the time at which it was due.
// A caller that falls behind gets the overdue ones at once, with their original times, so a
// latency taken from them includes the wait. At rate 0 each is due when it is asked for.
func Pace(ctx context.Context, perSecond float64) iter.Seq2[int64, time.Time] {
	return func(yield func(int64, time.Time) bool) {
		start := time.Now()
		for i := int64(0); ctx.Err() == nil; i++ {
			due := time.Now()
			if perSecond > 0 {
				now := due
				due = start.Add(time.Duration(float64(i) * float64(time.Second) / perSecond))
				if due.After(now) && Sleep(ctx, due.Sub(now)) != nil {
					return
				}
			}
			if !yield(i, due) {
				return
			}
		}
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
