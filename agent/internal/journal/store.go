package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/disk"
	"github.com/silt/silt/internal/storedpb"
)

const (
	stateName = "disk.state"
	// restAfterFailedWrite is how long a disk that refused a write, as a full one does, takes no new journal.
	restAfterFailedWrite = 5 * time.Second
)

// Store is one disk: its identity, its fences, and its copies of journals.
type Store struct {
	dir    disk.Dir
	budget int64
	logger *slog.Logger
	id     string
	used   atomic.Int64
	// saving is held while the state file is written.
	saving await.Gate
	// untidy is rung when there are files to trim.
	untidy await.Bell

	mu        sync.Mutex
	clusterID string
	// revision is the highest that Bind was given; savedRevision is what a crash would leave.
	revision, savedRevision int64
	// fences is what is enforced; savedFences is what a crash would leave.
	fences, savedFences map[string]int64
	copies              []*diskCopy
	// leftovers holds the unlisted files that Open found, until Bind deletes them.
	leftovers []*file
	// saves counts the saves that were begun, and saved is the last that succeeded.
	saves, saved uint64
	// failure is set for good by the first failed sync.
	failure     error
	writeErr    error
	writeFailed time.Time
	// busy holds when each write or sync in progress began, by its number.
	busy  map[uint64]time.Time
	calls uint64
}

// Open reads a disk's journals, past the page cache. A blank disk gets a new identity, which is
// stored by Bind. budget bounds the bytes of all journals together.
func Open(dir disk.Dir, budget int64, logger *slog.Logger) (*Store, error) {
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	state, err := readState(dir, names)
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir: dir, budget: budget, logger: logger, id: state.GetId(), saving: await.NewGate(), untidy: await.NewBell(),
		clusterID: state.GetClusterId(), revision: state.GetRevision(),
		fences: map[string]int64{}, savedFences: state.GetFences(), savedRevision: state.GetRevision(), busy: map[uint64]time.Time{},
	}
	maps.Copy(s.fences, state.GetFences())
	listed := map[string]bool{}
	for _, record := range state.GetCopies() {
		c := s.newCopy(record.GetLane(), record.GetJournal())
		s.copies = append(s.copies, c)
		if err := c.load(record.GetFiles()); err != nil {
			s.Close()
			return nil, err
		}
		for _, f := range c.files {
			listed[f.name] = true
		}
	}
	// After a crash the folder may show a state file that the disk doesn't hold yet.
	err = dir.Sync()
	for _, name := range names {
		// An unlisted file was being created or deleted, so nothing was promised of it.
		if strings.HasSuffix(name, fileSuffix) && !listed[name] {
			s.leftovers = append(s.leftovers, &file{name: name})
		}
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func readState(dir disk.Dir, names []string) (*storedpb.DiskState, error) {
	const advice = "; to go on as a blank disk, move the folder away"
	f, err := dir.Open(stateName)
	if errors.Is(err, fs.ErrNotExist) {
		if slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, fileSuffix) }) {
			return nil, fmt.Errorf("there are journals but no %s%s", stateName, advice)
		}
		return &storedpb.DiskState{Id: uuid.NewString()}, nil
	}
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	state := &storedpb.DiskState{}
	data, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size()))
	if err == nil {
		err = storedpb.Unseal(data, state)
	}
	if errors.Is(err, storedpb.ErrNewerFormat) {
		return nil, fmt.Errorf("%s can't be read: %w", stateName, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s can't be read: %w%s", stateName, err, advice)
	}
	return state, nil
}

// Close closes the files. Nothing may use the store any more.
func (s *Store) Close() {
	for _, c := range s.copies {
		for _, f := range c.allFiles() {
			if f.File != nil {
				_ = f.Close() // nothing was promised of unsynced bytes
			}
		}
	}
}

// ID returns the disk's identity.
func (s *Store) ID() string { return s.id }

// Seen returns the disk's cluster, if it has one, and the newest metadata revision that Bind stored.
func (s *Store) Seen() (clusterID string, revision int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.clusterID, s.revision
}

// Bind stores the disk's cluster and a metadata revision, for the next start to check etcd against.
// The first call must come before any other change to the disk.
func (s *Store) Bind(clusterID string, revision int64) error {
	s.mu.Lock()
	changed := s.clusterID != clusterID || s.savedRevision < max(s.revision, revision)
	s.clusterID, s.revision = clusterID, max(s.revision, revision)
	leftovers := s.leftovers
	s.leftovers = nil
	s.mu.Unlock()
	if err := s.remove(leftovers); err != nil || !changed {
		return err
	}
	return s.save()
}

// Failure returns the failed sync that took the disk out, if any.
func (s *Store) Failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failure
}

// Problem says why the disk should get no new journal for now.
func (s *Store) Problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure == nil && time.Since(s.writeFailed) < restAfterFailedWrite {
		return s.writeErr
	}
	return cmp.Or(s.failure, s.hung())
}

// begin notes a write or a sync until end is called with its number.
func (s *Store) begin() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls++
	s.busy[s.calls] = time.Now()
	return s.calls
}

func (s *Store) end(call uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.busy, call)
}

// hung returns an error while a call to the disk is overdue. Nothing can interrupt that call, so
// every new stream or fence would only queue up behind it. s.mu is held.
func (s *Store) hung() error {
	for _, began := range s.busy {
		if time.Since(began) >= localPatience {
			return fmt.Errorf("disk %s hangs: a write or a sync has not ended after %s", s.id, localPatience)
		}
	}
	return nil
}

// synced takes the result of a sync. After a failure the kernel may have dropped the bytes and may
// report the next sync as a success, so the disk is out until the process restarts.
func (s *Store) synced(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && s.failure == nil {
		s.failure = fmt.Errorf("disk %s failed a sync, and is out until the agent restarts: %w", s.id, err)
		s.logger.Error("the journal disk failed; check it, then restart this agent", "error", err)
	}
	return s.failure
}

// wrote takes the result of a write.
func (s *Store) wrote(err error) error {
	if err == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.writeErr, s.writeFailed = fmt.Errorf("disk %s refused a write: %w", s.id, err), time.Now()
	return s.writeErr
}

// admit says whether the disk takes anything from a lane's epoch. s.mu is held.
func (s *Store) admit(lane string, epoch int64) error {
	if fence := s.fences[lane]; epoch < fence {
		return apierr.New(apierr.Fenced, "lane %s is fenced at epoch %d on disk %s, so epoch %d is over", lane, fence, s.id, epoch)
	}
	return s.failure
}

// save makes the fences and the lists of files durable. Calls that wait for one save share the
// next, or on a slow disk they would queue up faster than their callers give up and try again.
func (s *Store) save() error {
	s.mu.Lock()
	earlier := s.saves
	s.mu.Unlock()
	_ = s.saving.Enter(context.Background())
	defer s.saving.Leave()
	s.mu.Lock()
	if s.saved > earlier {
		s.mu.Unlock()
		return nil
	}
	s.saves++
	state := &storedpb.DiskState{Id: s.id, ClusterId: s.clusterID, Revision: s.revision, Fences: maps.Clone(s.fences)}
	for _, c := range s.copies {
		record := &storedpb.Copy{Lane: c.lane, Journal: c.id}
		for _, f := range c.files {
			record.Files = append(record.Files, f.first)
		}
		state.Copies = append(state.Copies, record)
	}
	err := s.failure
	s.mu.Unlock()
	if err != nil {
		return err
	}
	data, err := storedpb.Seal(state)
	if err != nil {
		return err
	}
	defer s.end(s.begin())
	f, err := s.create(stateName+".new", data)
	if err != nil {
		return err
	}
	if err := s.wrote(errors.Join(f.Close(), s.dir.Rename(stateName+".new", stateName))); err != nil {
		return err
	}
	if err := s.synced(s.dir.Sync()); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.savedFences, s.savedRevision, s.saved = state.GetFences(), state.GetRevision(), s.saves
	return nil
}

// create makes a file with synced contents.
func (s *Store) create(name string, data []byte) (disk.File, error) {
	f, err := s.dir.Create(name)
	if err != nil {
		return nil, s.wrote(err)
	}
	if err = s.wrote(f.Write(0, data)); err == nil {
		err = s.synced(f.Sync())
	}
	if err != nil {
		_ = f.Close()
		return nil, err
	}
	return f, nil
}
