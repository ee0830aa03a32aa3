package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/storedpb"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// quorumPatience is how long a journal may lack a quorum of live disks before that counts.
const quorumPatience = time.Second

// target is one journal that a writer sends to. It is guarded by the writer's lock.
type target struct {
	journal *storedpb.Journal
	// named is the journal that etcd named when this one was begun.
	named     *storedpb.JournalID
	members   []*member
	local     *member
	localCopy *diskCopy
	stop      context.CancelFunc
}

// member is one disk of a target.
type member struct {
	*storedpb.Member
	work          await.Bell
	synced, probe uint64
	full          bool
	// down says why it takes no entries, and is nil while it does. since is when that last changed.
	down  error
	since time.Time
}

var errConnecting = errors.New("it has not answered yet")

func (t *target) agreed(mark func(*member) uint64) uint64 {
	marks := make([]uint64, 0, 8)
	for _, m := range t.members {
		marks = append(marks, mark(m))
	}
	slices.Sort(marks)
	return marks[len(marks)-int(t.journal.GetQuorum())]
}

// stalled returns an error once too many members have been down for too long. One that has yet to
// answer may only be slow to make its first file; if it is more than that, its stream times out.
func (t *target) stalled() error {
	var reasons []error
	for _, m := range t.members {
		if m.down != nil && !errors.Is(m.down, errConnecting) && time.Since(m.since) >= quorumPatience {
			reasons = append(reasons, fmt.Errorf("%s: %w", m.GetName(), m.down))
		}
	}
	if len(reasons) < t.journal.Blocking() {
		return nil
	}
	return fmt.Errorf("fewer than %d of its journal's disks answer (%w)", t.journal.GetQuorum(), reasons[0])
}

// Begin starts copying every entry into a new journal, while the current one, if any, goes on.
// named is the journal that etcd names. Switch must follow.
func (w *Writer) Begin(journal *storedpb.Journal, named *storedpb.JournalID) {
	ctx, stop := context.WithCancel(w.life)
	t := &target{journal: journal, named: named, stop: stop}
	for _, record := range journal.GetMembers() {
		m := &member{Member: record, work: await.NewBell(), down: errConnecting, since: time.Now()}
		t.members = append(t.members, m)
		if m.GetDiskId() == w.cfg.Store.id {
			t.local = m
		}
	}
	w.update(func() { w.candidate = t })
	for _, m := range t.members {
		w.wg.Go(func() { w.feed(ctx, t, m) })
	}
}

// Switch waits until a quorum of the new journal holds every entry so far, has name put it in etcd,
// and leaves the old journal. Appends never pause: while etcd may name either journal, an entry is
// committed when a quorum of each has it.
//
// If the new journal can't be filled it is dropped. An error from name fails the writer, so name
// must keep trying for as long as the outcome is unknown.
func (w *Writer) Switch(ctx context.Context, name func(context.Context) error) error {
	ctx, cancel := await.Either(ctx, w.life)
	defer cancel()
	w.mu.Lock()
	t := w.candidate
	w.mu.Unlock()
	// The first pass does the bulk of the copy, so that commits wait for the new journal only briefly.
	err := w.catchUp(ctx, t)
	if err == nil {
		w.update(func() { w.joint = w.current != nil })
		err = w.catchUp(ctx, t)
	}
	if err != nil {
		t.stop()
		w.update(func() { w.candidate, w.joint = nil, false })
		return err
	}
	if err := name(ctx); err != nil {
		w.fail(err)
		return err
	}
	w.update(func() {
		if w.current != nil {
			w.current.stop()
		}
		w.current, w.candidate, w.joint = t, nil, false
	})
	return nil
}

// catchUp waits until the local disk, and a quorum, hold the entries that were appended before the call.
func (w *Writer) catchUp(ctx context.Context, t *target) error {
	w.mu.Lock()
	goal := w.next
	w.mu.Unlock()
	for {
		progress := w.progress.Next()
		w.mu.Lock()
		// A disk that skipped to the first entry holds nothing yet.
		goal = max(goal, w.first+1)
		done, err := min(t.agreed(syncedMark), t.local.synced) >= goal, t.stalled()
		if !errors.Is(t.local.down, errConnecting) && err == nil {
			err = t.local.down
		}
		w.mu.Unlock()
		if done {
			return nil
		}
		if err == nil {
			err = await.Wake(ctx, progress, quorumPatience/4)
		}
		if err != nil {
			return err
		}
	}
}

// Stalled says why the current journal can't commit, once that has lasted a moment.
func (w *Writer) Stalled() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.current.stalled()
}

// Full reports whether the local disk, or too many others, have used their budget.
func (w *Writer) Full() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	roomy := w.current.agreed(func(m *member) uint64 {
		if m.full {
			return 0
		}
		return 1
	})
	return roomy == 0 || w.cfg.Store.full()
}

// Replica is the state of one of the current journal's disks.
type Replica struct {
	*storedpb.Member
	// Down says why it takes no entries, and Since for how long.
	Down  error
	Since time.Duration
}

// Replicas describes the current journal's disks.
func (w *Writer) Replicas() []Replica {
	w.mu.Lock()
	defer w.mu.Unlock()
	replicas := make([]Replica, len(w.current.members))
	for i, m := range w.current.members {
		replicas[i] = Replica{Member: m.Member, Down: m.down, Since: time.Since(m.since)}
	}
	return replicas
}

// Status is the replica as operators see it.
func (r Replica) Status() *siltv1.Replica {
	status := &siltv1.Replica{Agent: r.GetName(), DiskId: r.GetDiskId(), Zone: r.GetZone(), Live: r.Down == nil}
	if r.Down != nil {
		status.Detail = r.Down.Error()
	}
	return status
}
