package lane

import (
	"context"
	"fmt"

	"github.com/silt/silt/internal/await"
)

// Renew flushes, and then copies forward. Once it returns, nothing that was appended before the call
// is in the lane's memory, or in the journal that etcd names or any later one.
func (l *Lane) Renew(ctx context.Context) error {
	if err := l.Flush(ctx); err != nil {
		return err
	}
	if err := l.lock(); err != nil {
		return err
	}
	l.release()
	l.mu.Unlock()

	ctx, cancel := await.Either(ctx, l.life)
	defer cancel()
	done := make(chan error, 1)
	var err error
	select {
	case l.renewals <- done:
		select {
		case err = <-done:
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("replace the journal of lane %s: %w", l.tenure.Lane, err)
	}
	return nil
}

// serveRenewal is the repair loop's part in Renew. It reports whether one was waiting.
func (l *Lane) serveRenewal() bool {
	select {
	case done := <-l.renewals:
		current, lost, _ := l.assess()
		done <- l.repair(current, lost)
		return true
	default:
		return false
	}
}
