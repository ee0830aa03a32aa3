package journal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/silt/silt/agent/internal/peer"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/peerpb"
)

const (
	reconnectDelay = 50 * time.Millisecond
	// localPatience is how long the local disk may take over one write before the lane is given up.
	localPatience = 15 * time.Second
)

// feed keeps one disk supplied with a journal's entries.
func (w *Writer) feed(ctx context.Context, t *target, m *member) {
	for {
		w.mu.Lock()
		request := &peerpb.Replicate{Lane: w.cfg.Lane, Journal: t.journal.GetId(), Named: t.named, First: w.first}
		w.mu.Unlock()
		var err error
		if m == t.local {
			err = w.feedLocal(ctx, t, request)
		} else {
			err = w.feedRemote(ctx, m, request)
		}
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, ErrTrimmed) { // it fell behind, and skips ahead
			continue
		}
		var needed bool
		w.update(func() {
			if m.down == nil {
				m.since = time.Now()
			}
			m.down = err
			// Entries that have left memory are read from the local disk. During a switch the old
			// copy may be deleted a moment before the writer hears that it can go.
			needed = m == t.local && (w.current == nil || w.current == t && (!w.joint || !errors.Is(err, errDeleted)))
		})
		if needed || apierr.CodeOf(err) == apierr.Fenced {
			w.fail(err)
		}
		if await.Sleep(ctx, reconnectDelay) != nil {
			return
		}
	}
}

func (w *Writer) answered(m *member, synced, probe uint64, full bool) {
	w.update(func() {
		if m.down != nil {
			m.down, m.since = nil, time.Now()
		}
		m.synced, m.probe, m.full = min(synced, w.next), max(m.probe, probe), full
	})
}

func (w *Writer) beat() (probe, trim uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.probe, w.first
}

func (w *Writer) feedLocal(ctx context.Context, t *target, request *peerpb.Replicate) error {
	store := w.cfg.Store
	watchdog := time.AfterFunc(localPatience, func() {
		w.fail(store.wrote(fmt.Errorf("it has not ended after %s", localPatience)))
	})
	defer watchdog.Stop()
	c, err := store.open(ctx, request)
	if err != nil {
		return err
	}
	w.update(func() { t.localCopy = c })
	for {
		probe, trim := w.beat()
		synced, err := c.sync(ctx)
		if err != nil {
			return err
		}
		watchdog.Stop()
		c.release(trim)
		w.answered(t.local, synced, probe, store.full())

		frames, err := w.Read(synced, math.MaxUint64, 2*runBytes)
		if err == nil && len(frames) == 0 {
			if err = await.Wake(ctx, t.local.work, beatInterval); err == nil {
				frames, err = w.Read(synced, math.MaxUint64, 2*runBytes)
			}
		}
		watchdog.Reset(localPatience)
		if err == nil {
			err = c.append(ctx, frames)
		}
		if err != nil {
			return err
		}
	}
}

func (w *Writer) feedRemote(ctx context.Context, m *member, request *peerpb.Replicate) error {
	conn, err := w.cfg.Peers.Stream(ctx, m.GetDiskId(), peer.Replicate, request)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	context.AfterFunc(ctx, conn.Close)

	var progress peerpb.Progress
	hear := func() error {
		conn.Patience(streamPatience)
		err := conn.Receive(peer.Progress, &progress)
		if err == nil {
			w.answered(m, progress.GetSynced(), progress.GetProbe(), progress.GetFull())
		}
		return err
	}
	if err := hear(); err != nil {
		return err
	}
	next := progress.GetSynced()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		// A failed write leaves the verdict to the reader, which may yet hear why.
		if err := w.send(ctx, conn, m, next); errors.Is(err, ErrTrimmed) {
			cancel(err)
		}
	}()
	for err == nil {
		err = hear()
	}
	cancel(err)
	<-sent
	return context.Cause(ctx)
}

// send streams entries without waiting for answers. What is appended during one write shares the next.
func (w *Writer) send(ctx context.Context, conn *peer.Conn, m *member, next uint64) error {
	var sent peerpb.Beat
	idle := time.NewTicker(beatInterval)
	defer idle.Stop()
	for due := false; ; {
		if probe, trim := w.beat(); due || probe != sent.GetProbe() || trim != sent.GetTrim() {
			sent.Probe, sent.Trim, due = probe, trim, false
			if err := conn.Send(peer.Beat, &sent); err != nil {
				return err
			}
		}
		frames, err := w.Read(next, math.MaxUint64, runBytes)
		if err != nil {
			return err
		}
		if len(frames) > 0 {
			if err := sendFrames(conn, frames); err != nil {
				return err
			}
			next += uint64(len(frames))
			continue
		}
		select {
		case <-m.work:
		case <-idle.C:
			due = true
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
