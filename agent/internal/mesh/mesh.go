// Package mesh keeps every agent in touch with every other. What it learns are hints about when to
// act and whom to ask; no guarantee rests on them. It works on while etcd is down.
package mesh

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/agent/internal/peer"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
)

const (
	pingInterval = 250 * time.Millisecond
	// minPingGap bounds the cost of pokes.
	minPingGap = 15 * time.Millisecond
	// pingPatience is how long an agent may be silent before it counts as down.
	pingPatience = 1500 * time.Millisecond
)

// Peer is what is known of one agent.
type Peer struct {
	*storedpb.Agent
	// Pong is its last answer, and nil if the last ping failed, with Err, or none has ended yet.
	Pong *peerpb.Pong
	Err  error
	// Asked is when that ping was sent.
	Asked time.Time
	// Unlisted is since when etcd has not listed it, or zero.
	Unlisted time.Time
}

type link struct {
	Peer
	poke await.Bell
	// calls ends whenever a ping fails.
	calls  context.Context
	cancel context.CancelCauseFunc
	stop   context.CancelFunc
}

// Mesh is one agent's picture of the others.
type Mesh struct {
	self   *storedpb.Agent
	meta   *metadata.Store
	client *peer.Client
	pong   func() *peerpb.Pong
	// Changed is notified after every ping.
	Changed await.Signal

	mu    sync.Mutex
	links map[string]*link
}

// New returns a mesh for the agent whose own state pong gives.
func New(self *storedpb.Agent, meta *metadata.Store, client *peer.Client, pong func() *peerpb.Pong) *Mesh {
	return &Mesh{self: self, meta: meta, client: client, pong: pong, links: map[string]*link{}}
}

// Run pings the agents that etcd lists, or names as owners, until ctx ends.
func (m *Mesh) Run(ctx context.Context) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for {
		v := m.meta.View()
		m.follow(ctx, v, &wg)
		if await.Wake(ctx, v.Replaced(), time.Second) != nil {
			return
		}
	}
}

func (m *Mesh) follow(ctx context.Context, v *metadata.View, wg *sync.WaitGroup) {
	wanted := map[string]*storedpb.Agent{}
	for _, lane := range v.Lanes {
		if !lane.Closed() {
			wanted[lane.GetOwner().GetDiskId()] = lane.GetOwner()
		}
	}
	maps.Copy(wanted, v.Agents)
	delete(wanted, m.self.GetDiskId())

	m.mu.Lock()
	defer m.mu.Unlock()
	for id, agent := range wanted {
		l := m.links[id]
		if l == nil {
			l = &link{Peer: Peer{Agent: agent}, poke: await.NewBell()}
			var life context.Context
			life, l.stop = context.WithCancel(ctx)
			l.calls, l.cancel = context.WithCancelCause(life)
			m.links[id] = l
			wg.Go(func() { m.ping(life, l) })
		} else if v.Agents[id] != nil && !proto.Equal(l.Agent, agent) {
			l.Agent = agent
			l.poke.Ring()
		}
	}
	for id, l := range m.links {
		switch {
		case v.Agents[id] != nil:
			l.Unlisted = time.Time{}
		case wanted[id] == nil && l.Err != nil: // one that has only lost etcd still holds journals
			l.stop()
			delete(m.links, id)
		case l.Unlisted.IsZero():
			l.Unlisted = time.Now()
			l.poke.Ring()
		}
	}
}

func (m *Mesh) ping(life context.Context, l *link) {
	for {
		m.mu.Lock()
		agent := l.Agent
		m.mu.Unlock()
		asked, pong := time.Now(), &peerpb.Pong{}
		ctx, cancel := context.WithTimeoutCause(life, pingPatience, errors.New("it doesn't answer"))
		err := m.client.Call(ctx, agent, peer.Ping, &peerpb.Empty{}, pong)
		cancel()

		m.mu.Lock()
		if l.Pong, l.Err, l.Asked = pong, err, asked; err != nil {
			l.Pong = nil
			l.cancel(err)
			l.calls, l.cancel = context.WithCancelCause(life)
		}
		m.mu.Unlock()
		if err != nil {
			m.client.Forget(agent.GetDiskId())
		}
		m.Changed.Notify()
		if await.Sleep(life, minPingGap) != nil || await.Wake(life, l.poke, pingInterval) != nil {
			return
		}
	}
}

// Poke has every agent pinged now.
func (m *Mesh) Poke() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, l := range m.links {
		l.poke.Ring()
	}
}

// Peers returns what is known of every agent, this one too, by disk id.
func (m *Mesh) Peers() map[string]Peer {
	peers := map[string]Peer{}
	for id, agent := range m.meta.View().Agents {
		peers[id] = Peer{Agent: agent}
	}
	peers[m.self.GetDiskId()] = Peer{Agent: m.self, Pong: m.pong(), Asked: time.Now()}
	m.mu.Lock()
	defer m.mu.Unlock()
	for id, l := range m.links {
		peers[id] = l.Peer
	}
	return peers
}

// Fresh is Peers after a new round of pings, or as it stands when ctx ends.
func (m *Mesh) Fresh(ctx context.Context) (peers map[string]Peer) {
	ctx, cancel := context.WithTimeout(ctx, pingPatience+pingInterval)
	defer cancel()
	began := time.Now()
	m.Poke()
	_ = m.Changed.Until(ctx, func() bool {
		peers = m.Peers()
		for _, p := range peers {
			if p.Asked.Before(began) && (p.Err == nil || began.Sub(p.Asked) < pingInterval+minPingGap) {
				return false
			}
		}
		return true
	})
	return peers
}

// reach returns an agent with a context that ends if it goes down. It fails at once for one that is.
func (m *Mesh) reach(ctx context.Context, diskID string) (*storedpb.Agent, context.Context, context.CancelFunc, error) {
	if diskID == m.self.GetDiskId() {
		return m.self, ctx, func() {}, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch l := m.links[diskID]; {
	case l == nil:
		return nil, nil, nil, peer.NotSent(errors.New("its agent isn't running"))
	case l.Err != nil:
		return nil, nil, nil, peer.NotSent(l.Err)
	default:
		ctx, cancel := await.Either(ctx, l.calls)
		return l.Agent, ctx, cancel, nil
	}
}

// Call calls the agent that runs on a disk.
func (m *Mesh) Call(ctx context.Context, diskID string, kind peer.Kind, request, reply proto.Message) error {
	agent, ctx, cancel, err := m.reach(ctx, diskID)
	if err != nil {
		return err
	}
	defer cancel()
	return m.client.Call(ctx, agent, kind, request, reply)
}

// Stream opens a stream to the agent that runs on a disk.
func (m *Mesh) Stream(ctx context.Context, diskID string, kind peer.Kind, request proto.Message) (*peer.Conn, error) {
	agent, ctx, cancel, err := m.reach(ctx, diskID)
	if err != nil {
		return nil, err
	}
	defer cancel()
	return m.client.Stream(ctx, agent, kind, request)
}
