package core

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/silt/silt/agent/internal/group"
	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
)

const (
	// tenureTrust is how long after etcd has vouched for a coordinator it renews sessions without
	// asking again. Its successor resumes every session that much later, so none that it renewed is cut short.
	tenureTrust      = time.Second
	maxHeartbeatWait = 5 * time.Second
	// A group without members or calls is dropped from memory after coordinatorLinger.
	coordinatorLinger = time.Minute
	maxRoundCalls     = 4 * group.MaxMembers
)

// coordinator runs one group under one claim. It answers only from what is stored: after any
// failure it ends, and the next call starts another from etcd.
type coordinator struct {
	groups *groups
	core   *Core
	calls  chan *memberCall
	life   context.Context
	end    context.CancelCauseFunc

	// The rest belongs to run.
	reader *storedpb.Reader
	view   *metadata.View
	tenure *metadata.GroupTenure
	state  *group.Group
	// vouched is when the last call to etcd began that showed the tenure to hold.
	vouched time.Time
	// polls holds the heartbeats that wait for news, by member id.
	polls map[string]*memberCall
	// parked holds the joins and syncs of classic members that wait for the others.
	parked []*memberCall
}

// memberCall is a call on its way through a coordinator.
type memberCall struct {
	*peerpb.GroupCall
	// until is when a heartbeat is answered without news.
	until time.Time
	// reply and err are the caller's once done is closed.
	reply *peerpb.GroupReply
	err   error
	done  chan struct{}
}

func newCoordinator(gs *groups, g *storedpb.Reader) *coordinator {
	co := &coordinator{groups: gs, core: gs.core, reader: g, calls: make(chan *memberCall), polls: map[string]*memberCall{}}
	co.life, co.end = context.WithCancelCause(gs.core.life)
	return co
}

func (co *coordinator) ask(ctx context.Context, request *peerpb.GroupCall) (*peerpb.GroupReply, error) {
	call := &memberCall{GroupCall: request, reply: &peerpb.GroupReply{}, done: make(chan struct{})}
	for calls := co.calls; ; calls = nil {
		select {
		case calls <- call:
		case <-call.done:
			return call.reply, call.err
		case <-co.life.Done():
			return nil, context.Cause(co.life)
		case <-ctx.Done():
			return nil, fmt.Errorf("wait for the coordinator of group %.300q: %w", request.GetGroup(), context.Cause(ctx))
		}
	}
}

// run returns the error for the calls that it leaves unanswered.
func (co *coordinator) run() error {
	err := co.claim()
	for used := time.Now(); err == nil; {
		reassigned := co.groups.reassigned.Next()
		if err = co.groups.mine(co.reader.GetName()); err != nil {
			break
		}
		calls := co.await(reassigned)
		if len(calls) > 0 || co.state.Size() > 0 {
			used = time.Now()
		} else if time.Since(used) >= coordinatorLinger {
			if err := co.expire(); err != nil {
				co.core.cfg.Logger.Debug("can't tell whether an idle group has expired", "group", co.reader.GetName(), "error", err)
			}
			return apierr.New(apierr.NotOwner, "group %.300q was idle", co.reader.GetName())
		}
		if err = context.Cause(co.life); err == nil {
			err = co.round(calls)
		}
	}
	if apierr.CodeOf(err) == apierr.TopicNotFound { // It is not the topic of every call.
		err = errors.New(err.Error())
	}
	if apierr.Transient(err) {
		return fmt.Errorf("the coordinator of group %.300q: %w", co.reader.GetName(), err)
	}
	return err
}

func (co *coordinator) claim() error {
	ctx, cancel := context.WithTimeout(co.life, etcdPatience)
	defer cancel()
	co.vouched = time.Now()
	tenure, members, err := co.core.meta.ClaimGroup(ctx, co.reader, co.core.cfg.Name)
	if err == nil { // The last coordinator may have dropped a topic just before the claim.
		_, err = co.core.meta.Sync(ctx)
	}
	if err != nil {
		return err
	}
	co.tenure, co.state = tenure, group.New(co.reader.GetName(), tenure.MemberEpoch(), members, time.Now().Add(tenureTrust))
	return co.round(nil)
}

// await returns the calls that are waiting, once there are any or something else needs a round.
func (co *coordinator) await(reassigned <-chan struct{}) (calls []*memberCall) {
	wake := time.Now().Add(coordinatorLinger)
	if deadline := co.state.Deadline(); !deadline.IsZero() && deadline.Before(wake) {
		wake = deadline
	}
	for _, poll := range co.polls {
		if poll.until.Before(wake) {
			wake = poll.until
		}
	}
	for _, call := range co.parked {
		if call.until.Before(wake) {
			wake = call.until
		}
	}
	timer := time.NewTimer(time.Until(wake))
	defer timer.Stop()
	select {
	case call := <-co.calls:
		calls = append(calls, call)
	case <-timer.C:
	case <-co.view.Replaced():
	case <-reassigned:
	case <-co.life.Done():
	}
	for len(calls) < maxRoundCalls {
		select {
		case call := <-co.calls:
			calls = append(calls, call)
		default:
			return calls
		}
	}
	return calls
}

// round applies calls, stores what they change, and only then answers them.
func (co *coordinator) round(calls []*memberCall) error {
	ctx, cancel := context.WithTimeout(co.life, etcdPatience)
	defer cancel()
	if err := co.follow(); err != nil {
		return err
	}
	// A heartbeat that is taken may rest on recent evidence. Any other answer may be wrong if a successor has acted.
	now, doubt, hadMembers := time.Now(), false, co.state.Size() > 0
	for _, call := range calls {
		if err := co.apply(ctx, call, now); err != nil {
			return err
		}
		beat := call.GetHeartbeat() != nil || call.GetKafka().GetHeartbeat() || call.GetKafka().GetBeat() != nil
		doubt = doubt || !beat || call.err != nil || now.Sub(co.vouched) > tenureTrust
	}
	expelled := co.state.Expire(now)
	freed, err := co.store(ctx)
	if err != nil {
		return err
	}
	for _, id := range expelled {
		co.core.cfg.Logger.Info("expelled a member that was late with a heartbeat or a release", "group", co.reader.GetName(), "member", id)
	}
	for _, topicID := range co.state.MissingCursors() {
		if err := co.load(ctx, topicID); err != nil {
			return err
		}
	}
	co.state.Reconcile(time.Now())
	granted, err := co.store(ctx)
	if err == nil && doubt && !freed && !granted {
		co.vouched = time.Now()
		err = co.core.meta.ConfirmGroup(ctx, co.tenure)
	}
	if err != nil {
		return err
	}
	// What the calls have stored stands even if this fails.
	err = co.tidy(ctx, calls, hadMembers && co.state.Size() == 0)
	co.answer(calls)
	return err
}

// follow takes the newest view.
func (co *coordinator) follow() error {
	v := co.core.meta.View()
	if v == co.view {
		return nil
	}
	g := v.Reader(co.reader.GetId())
	if g == nil {
		return metadata.GroupDeleted(co.reader.GetName())
	}
	settings := group.Settings{Version: g.GetVersion(), Exclusive: g.GetExclusive(), Topics: map[string]group.Topic{}}
	settings.Filtered = g.GetMatch() != "" || g.GetWhere() != ""
	for _, topic := range v.TopicsOf(g) {
		settings.Topics[topic.GetName()] = group.Topic{ID: topic.GetId(), Partitions: topic.Partitions()}
	}
	co.view, co.reader = v, g
	co.state.Configure(settings)
	return nil
}

func (co *coordinator) load(ctx context.Context, topicID string) error {
	if co.state.HasCursors(topicID) {
		return nil
	}
	cursors, err := co.core.meta.Cursors(ctx, co.reader, topicID)
	if err == nil {
		co.state.LoadCursors(topicID, cursors)
	}
	return err
}

// store reports whether there was anything to write.
func (co *coordinator) store(ctx context.Context) (bool, error) {
	changes := co.state.Changes()
	if changes.Empty() {
		return false, nil
	}
	co.vouched = time.Now()
	err := co.groups.writer.Write(ctx, co.tenure, changes)
	if err == nil {
		co.core.observer.committed(co.reader, changes.Cursors)
	}
	return true, err
}
