package archive

import (
	"context"
	"time"

	"github.com/silt/silt/internal/await"
)

const (
	// Beside live traffic, the archiver works on sliceBytes and then rests restFactor times as long as that took.
	sliceBytes   = 256 << 10
	restFactor   = 2
	maxSliceRest = 20 * time.Millisecond
	// rowBytes is what a row counts for, beside its own bytes.
	rowBytes = 64
)

// pacer makes one goroutine's work yield.
type pacer struct {
	a     *Archiver
	bytes int
	since time.Time
}

func (a *Archiver) newPacer() *pacer { return &pacer{a: a, since: time.Now()} }

// step counts one row. It returns an error once ctx has ended.
func (p *pacer) step(ctx context.Context, size int) error {
	if p.bytes += size + rowBytes; p.bytes < sliceBytes {
		return nil
	}
	if p.a.yielding() {
		_ = await.Sleep(ctx, min(restFactor*time.Since(p.since), maxSliceRest))
	}
	p.bytes, p.since = 0, time.Now()
	return context.Cause(ctx)
}

func (a *Archiver) yielding() bool {
	overdue := a.overdue.Load()
	return a.callers.Load() == 0 && (overdue == 0 || a.cfg.Now().UnixMilli() < overdue) && a.cfg.Busy()
}

// hurry ends the yielding until the returned func is called.
func (a *Archiver) hurry() func() {
	a.callers.Add(1)
	return func() { a.callers.Add(-1) }
}
