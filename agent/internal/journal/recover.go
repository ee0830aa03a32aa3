package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/silt/silt/agent/internal/peer"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
)

const fencePatience = 2 * time.Second

// Source is what an heir copies forward: the entries from First up to Next, which may be none.
type Source struct {
	First, Next uint64
	// Lossy says that acknowledged entries may be missing, on disks that an operator gave up.
	Lossy bool

	store   *Store
	peers   Peers
	lane    *storedpb.Lane
	longest *storedpb.Member
	local   *peerpb.FenceAnswer
}

// Recover fences a claimed lane on its journal's disks, and finds the copy that holds every
// acknowledged entry. If the answers don't suffice it returns a *Waiting. replaced reports whether a
// member's agent is known to run on another disk now.
func Recover(ctx context.Context, store *Store, peers Peers, lane *storedpb.Lane, replaced func(*storedpb.Member) bool) (*Source, error) {
	source := &Source{store: store, peers: peers, lane: lane}
	journal := lane.GetJournal()
	if journal == nil {
		return source, nil
	}
	ctx, cancel := context.WithTimeout(ctx, fencePatience)
	defer cancel()
	type arrival struct {
		index int
		answer
	}
	answers := make([]answer, len(journal.GetMembers()))
	arrivals := make(chan arrival, len(answers))
	for i, m := range journal.GetMembers() {
		answers[i] = answer{member: m, absent: errConnecting}
		go func() { arrivals <- arrival{i, source.ask(ctx, m, replaced)} }()
	}
	var v verdict
	for range answers {
		select {
		case a := <-arrivals:
			if apierr.CodeOf(a.absent) == apierr.Fenced {
				return nil, a.absent
			}
			answers[a.index] = a.answer
			if a.member.GetDiskId() == store.id {
				source.local = a.copy
			}
		case <-ctx.Done(): // the local disk may hang
		}
		if v = judge(journal, answers); len(v.doubtful) == 0 {
			break
		}
	}
	if err := v.waiting(lane.GetAbandoned()); err != nil {
		return nil, err
	}
	source.Lossy = len(v.doubtful) > 0
	if v.longest != nil {
		source.First, source.Next, source.longest = v.first, v.longest.copy.GetNext(), v.longest.member
	}
	return source, nil
}

func (s *Source) ask(ctx context.Context, m *storedpb.Member, replaced func(*storedpb.Member) bool) answer {
	request := &peerpb.Fence{Lane: s.lane.GetId(), Epoch: s.lane.GetEpoch(), Journal: s.lane.GetJournal().GetId()}
	reply := &peerpb.FenceAnswer{}
	var err error
	if m.GetDiskId() == s.store.id {
		reply, err = s.store.fence(ctx, request)
	} else {
		err = s.peers.Call(ctx, m.GetDiskId(), peer.Fence, request, reply)
	}
	if err != nil {
		return answer{member: m, absent: err, unknown: m.GetDiskId() != s.store.id && replaced(m)}
	}
	return answer{member: m, copy: reply}
}

// Read passes the source's frames to yield, in order. Copies differ only in length, so it takes
// what it can from the local one. A copy that turns out damaged answers the next Recover accordingly.
func (s *Source) Read(ctx context.Context, yield func(Frame) error) error {
	request := &peerpb.ReadCopy{Lane: s.lane.GetId(), Journal: s.lane.GetJournal().GetId(), From: s.First}
	each := func(frames []Frame) error {
		for _, f := range frames {
			if f.Entry() != request.GetFrom() {
				return fmt.Errorf("got entry %d in place of entry %d", f.Entry(), request.GetFrom())
			}
			if err := yield(f); err != nil {
				return err
			}
			request.From++
		}
		return context.Cause(ctx)
	}
	if request.To = min(s.Next, s.local.GetNext()); request.GetFrom() < request.GetTo() && s.local.GetFirst() <= s.First {
		if err := s.store.readCopy(request, each); err != nil {
			return fmt.Errorf("read the local copy: %w", err)
		}
	}
	if request.To = s.Next; request.GetFrom() == s.Next {
		return nil
	}
	if err := s.readRemote(ctx, request, each); err != nil {
		return fmt.Errorf("read the copy of agent %s: %w", s.longest.GetName(), err)
	}
	return nil
}

// readRemote reads until each has moved the request's start to its end.
func (s *Source) readRemote(ctx context.Context, request *peerpb.ReadCopy, each func([]Frame) error) error {
	conn, err := s.peers.Stream(ctx, s.longest.GetDiskId(), peer.ReadCopy, request)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	for request.GetFrom() < request.GetTo() {
		conn.Patience(streamPatience)
		kind, payload, err := conn.ReceiveBytes()
		if err != nil {
			return err
		}
		if kind != peer.Frames {
			return errors.New("it sent something other than frames")
		}
		frames, err := saltOf(request.GetLane()).cutAll(nil, bytes.Clone(payload))
		if err == nil {
			err = each(frames)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
