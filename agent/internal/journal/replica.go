package journal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/agent/internal/peer"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
)

const (
	// runBytes is how much is read, sent or left unsynced at a time.
	runBytes = 4 << 20
	// beatInterval is how often an idle stream shows that both its ends are alive,
	beatInterval = 500 * time.Millisecond
	// and streamPatience how long either end waits for the other.
	streamPatience = 4 * time.Second
)

// Serve adds the disk's calls to a server. broke is called when a writer's stream ends.
func (s *Store) Serve(server *peer.Server, broke func()) {
	peer.Handle(server, peer.Fence, s.fence)
	peer.HandleStream(server, peer.ReadCopy, s.sendCopy)
	peer.HandleStream(server, peer.Replicate, func(ctx context.Context, request *peerpb.Replicate, conn *peer.Conn) error {
		defer broke()
		return s.replicate(ctx, request, conn)
	})
}

// find returns nil if the disk has no such journal. s.mu is held.
func (s *Store) find(lane string, id *storedpb.JournalID) *diskCopy {
	if i := slices.IndexFunc(s.copies, func(c *diskCopy) bool { return c.lane == lane && c.id.Compare(id) == 0 }); i >= 0 {
		return s.copies[i]
	}
	return nil
}

// fence refuses a lane's earlier epochs from now on, and says what the disk holds of a journal.
func (s *Store) fence(ctx context.Context, request *peerpb.Fence) (*peerpb.FenceAnswer, error) {
	lane, epoch := request.GetLane(), request.GetEpoch()
	s.mu.Lock()
	err := cmp.Or(s.admit(lane, epoch), s.hung())
	s.fences[lane] = max(s.fences[lane], epoch)
	saved := s.savedFences[lane] >= epoch
	c := s.find(lane, request.GetJournal())
	s.mu.Unlock()
	// Sync the fence before answering: after a crash the old owner must still be refused.
	if err == nil && !saved {
		err = s.save()
	}
	if err != nil || c == nil {
		return &peerpb.FenceAnswer{}, err
	}
	// A write that passed the fence just before ends first, and counts.
	if err := c.writing.Enter(ctx); err != nil {
		return nil, err
	}
	defer c.writing.Leave()
	if err := c.syncLocked(); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(c.files) == 0 && c.damage == nil {
		return &peerpb.FenceAnswer{}, nil
	}
	answer := &peerpb.FenceAnswer{First: c.first, Next: c.next, Committed: c.committed}
	if c.damage != nil {
		answer.Damage = c.damage.Error()
	}
	return answer, nil
}

// open returns the copy that a writer's entries go to.
func (s *Store) open(ctx context.Context, request *peerpb.Replicate) (*diskCopy, error) {
	lane, id := request.GetLane(), request.GetJournal()
	s.mu.Lock()
	err := cmp.Or(s.admit(lane, id.GetEpoch()), s.hung())
	c := s.find(lane, id)
	if err == nil && c == nil {
		s.fences[lane] = id.GetEpoch()
		c = s.newCopy(lane, id)
		s.copies = append(s.copies, c)
	}
	s.mu.Unlock()
	if err != nil {
		return nil, err
	}
	// Earlier attempts at a new journal can no longer be named.
	err = s.deleteCopies(ctx, func(other *diskCopy) bool {
		return other.lane == lane && other.id.Compare(id) < 0 && other.id.Compare(request.GetNamed()) != 0
	})
	if err != nil {
		return nil, err
	}
	return c, c.skipTo(ctx, request.GetFirst())
}

// skipTo empties a copy that ends before the writer's first entry. That entry is a checkpoint
// which a quorum holds, and all that came before it is in the bucket.
func (c *diskCopy) skipTo(ctx context.Context, first uint64) error {
	if err := c.writing.Enter(ctx); err != nil {
		return err
	}
	defer c.writing.Leave()
	if err := c.writable(); err != nil {
		return err
	}
	c.store.mu.Lock()
	if c.next < first {
		c.unlisted, c.files = append(c.unlisted, c.files...), nil
		c.first, c.synced, c.next = first, first, first
	}
	c.store.mu.Unlock()
	return c.prune()
}

// replicate takes a writer's stream. Whatever arrives during one sync shares the next.
func (s *Store) replicate(ctx context.Context, request *peerpb.Replicate, conn *peer.Conn) error {
	c, err := s.open(ctx, request)
	if err != nil {
		return err
	}
	var frames []Frame
	var beat peerpb.Beat
	for {
		// sync checks the fence last, so the answer vouches for every probe that came before.
		synced, err := c.sync(ctx)
		if err != nil {
			return err
		}
		c.release(beat.GetTrim())
		if err := conn.Send(peer.Progress, &peerpb.Progress{Synced: synced, Probe: beat.GetProbe(), Full: s.full()}); err != nil {
			return err
		}
		for taken := 0; taken == 0 || taken < 2*runBytes && conn.Buffered(); {
			conn.Patience(streamPatience)
			kind, payload, err := conn.ReceiveBytes()
			switch {
			case err != nil:
			case kind == peer.Beat:
				err = proto.Unmarshal(payload, &beat)
			case kind == peer.Frames:
				if frames, err = c.salt.cutAll(frames[:0], payload); err == nil {
					err = c.append(ctx, frames)
				}
			default:
				err = fmt.Errorf("a journal's stream holds a message of kind %d", kind)
			}
			if err != nil {
				return err
			}
			taken += 1 + len(payload)
		}
	}
}

// cutAll checks a run of consecutive frames, and appends them to frames.
func (s salt) cutAll(frames []Frame, data []byte) ([]Frame, error) {
	if len(data) < headerBytes {
		return nil, errBadFrame
	}
	for entry := Frame(data).Entry(); len(data) > 0; entry++ {
		frame, rest, err := s.cut(data, entry)
		if err != nil {
			return nil, err
		}
		frames, data = append(frames, frame), rest
	}
	return frames, nil
}

// readCopy passes runs of a journal's frames to yield.
func (s *Store) readCopy(request *peerpb.ReadCopy, yield func([]Frame) error) error {
	s.mu.Lock()
	c := s.find(request.GetLane(), request.GetJournal())
	s.mu.Unlock()
	if c == nil {
		return apierr.New(apierr.NotFound, "%w", errDeleted)
	}
	for from := request.GetFrom(); from < request.GetTo(); {
		frames, err := c.read(from, request.GetTo(), runBytes)
		if err == nil {
			err = yield(frames)
		}
		if err != nil {
			return err
		}
		from += uint64(len(frames))
	}
	return nil
}

func (s *Store) sendCopy(_ context.Context, request *peerpb.ReadCopy, conn *peer.Conn) error {
	return s.readCopy(request, func(frames []Frame) error { return sendFrames(conn, frames) })
}

func sendFrames(conn *peer.Conn, frames []Frame) error {
	parts := make([][]byte, len(frames))
	for i, frame := range frames {
		parts[i] = frame
	}
	return conn.SendBytes(peer.Frames, parts...)
}
