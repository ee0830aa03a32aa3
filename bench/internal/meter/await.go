package meter

import (
	"context"
	"fmt"
	"time"
)

// pollEvery is the resolution of any time that is taken with Await.
const pollEvery = 25 * time.Millisecond

// Await calls check until it returns nil. Past the limit it returns check's last complaint.
func Await(ctx context.Context, limit time.Duration, what string, check func(context.Context) error) error {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var complaint error
	for {
		err := check(ctx)
		if err == nil {
			return nil
		}
		// A check that the limit cut short says less than the one before it.
		if complaint == nil || ctx.Err() == nil {
			complaint = err
		}
		if Sleep(ctx, pollEvery) != nil {
			return fmt.Errorf("waited %v for %s: %w", time.Since(start).Round(time.Millisecond), what, complaint)
		}
	}
}
