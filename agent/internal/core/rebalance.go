package core

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/silt/silt/agent/internal/balance"
	"github.com/silt/silt/agent/internal/lane"
	"github.com/silt/silt/agent/internal/mesh"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/metadata"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment"
)

const (
	balanceInterval = 500 * time.Millisecond
	// handoffPatience bounds one attempt. A flush that it began goes on.
	handoffPatience = 5 * time.Second
)

// balanceLoop empties and closes every lane but the agent's home, and evens that out with the other homes.
func (s *supervisor) balanceLoop() {
	c := s.core
	for await.Wake(c.life, s.balance, balanceInterval) == nil {
		if len(s.plan(c.mesh.Peers())) == 0 {
			continue
		}
		// Rates and counts must be of the same moment, or a move that has just happened is made up for twice.
		ctx, cancel := context.WithTimeout(c.life, handoffPatience)
		var wg sync.WaitGroup
		for l, moves := range s.plan(c.mesh.Fresh(ctx)) {
			wg.Go(func() {
				if err := s.carryOut(ctx, l, moves); err != nil {
					c.cfg.Logger.Debug("can't hand off partitions yet", "lane", l.Tenure().Lane, "error", err)
				}
			})
		}
		wg.Wait()
		cancel()
		c.mesh.Poke()
	}
}

// plan returns the moves for each of the agent's lanes. A lane with none is to be closed.
func (s *supervisor) plan(peers map[string]mesh.Peer) map[*lane.Lane]balance.Moves {
	v := s.core.meta.View()
	homes, settled := homesOf(v, peers)
	home, plans := s.home(), map[*lane.Lane]balance.Moves{}
	for _, l := range s.all() {
		if l.ServingSince().IsZero() || l == home && !settled {
			continue
		}
		var partitions []balance.Partition
		l.Rates(func(key segment.Partition, rate float64) {
			partitions = append(partitions, balance.Partition{Key: key, Rate: rate})
		})
		moves := balance.Evacuate(partitions, homes)
		if l == home {
			moves = balance.Even(l.Tenure().Lane, partitions, homes)
		}
		if len(moves) > 0 || l != home && len(partitions) == 0 {
			plans[l] = moves
		}
	}
	return plans
}

func (s *supervisor) carryOut(ctx context.Context, l *lane.Lane, moves balance.Moves) error {
	if len(moves) > 0 {
		if err := l.HandOff(ctx, moves); err != nil {
			return err
		}
	}
	if l == s.home() || s.core.meta.View().PartitionCounts()[l.Tenure().Lane] > 0 {
		return nil
	}
	return l.Close(ctx)
}

// homesOf returns the lanes that take partitions, and whether no other serving lane still has some to give.
func homesOf(v *metadata.View, peers map[string]mesh.Peer) (homes []balance.Home, settled bool) {
	topics := map[string]map[string]int{}
	for id, t := range v.Topics {
		counts := make([]int, len(t.GetLanes()))
		for _, slot := range t.GetPlacement() {
			counts[slot]++
		}
		for slot, laneID := range t.GetLanes() {
			if counts[slot] > 0 && topics[laneID] == nil {
				topics[laneID] = map[string]int{}
			}
			if counts[slot] > 0 {
				topics[laneID][id] = counts[slot]
			}
		}
	}
	settled = true
	for id, p := range peers {
		home := p.Pong.GetHome()
		if record := v.Lanes[home]; !record.Closed() && record.GetOwner().GetDiskId() == id && p.Unlisted.IsZero() {
			homes = append(homes, balance.Home{Lane: home, Topics: topics[home], Rate: p.Pong.GetRate()})
		}
		settled = settled && !slices.ContainsFunc(p.Pong.GetLanes(), func(l *siltv1.LaneStatus) bool {
			return l.GetId() != home && topics[l.GetId()] != nil && l.GetState() == siltv1.LaneState_LANE_STATE_SERVING
		})
	}
	return homes, settled
}
