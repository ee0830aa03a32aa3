package archive

import (
	"context"
	"time"

	"github.com/silt/silt/internal/await"
)

const (
	// Beside live traffic, the archiver works on sliceBytes and then rests restFactor times as long as that took.
	sliceBytes = 256 << 10
	restFactor = 3
	// A slice that takes longer than compressing a row group has waited for the bucket, which is rest enough.
	maxSliceRest = 200 * time.Millisecond
	// behindFor is how long the backlog may be past its bound before the status says so.
	behindFor = 30 * time.Minute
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

// noteBacklog takes the age of the oldest pack that waits. Its bound is twice the time that packs are meant to stay.
func (a *Archiver) noteBacklog(now, ageMillis int64) {
	overdue := now - ageMillis + 2*a.cfg.After.Milliseconds()
	if a.overdue.Store(overdue); overdue > now {
		a.behindSince.Store(0)
	} else {
		a.behindSince.CompareAndSwap(0, now)
	}
}

// behind reports whether the backlog has been past its bound for long. etcd lists every pack of it.
func (a *Archiver) behind() bool {
	since := a.behindSince.Load()
	return since != 0 && a.cfg.Now().UnixMilli()-since >= behindFor.Milliseconds()
}

// hurry ends the yielding until the returned func is called.
func (a *Archiver) hurry() func() {
	a.callers.Add(1)
	return func() { a.callers.Add(-1) }
}
