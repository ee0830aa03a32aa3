package rig

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/silt/silt/bench/internal/meter"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/proto/silt/v1/siltv1connect"
)

const callTimeout = 10 * time.Second

// Running returns the agents that are meant to be up.
func (c *Cluster) Running() []*Agent {
	return slices.DeleteFunc(slices.Clone(c.Agents), func(a *Agent) bool { return a.Process == nil })
}

// Crashed returns an error for each agent that has exited without being told to.
func (c *Cluster) Crashed() error {
	var errs []error
	for _, a := range c.Agents {
		errs = append(errs, a.Crashed())
	}
	return errors.Join(errs...)
}

// Admin calls one agent's ClusterService, past any proxy and without retries.
func (c *Cluster) Admin(via *Agent) siltv1connect.ClusterServiceClient {
	return siltv1connect.NewClusterServiceClient(c.http, "http://"+via.Listen)
}

// Status asks the first running agent.
func (c *Cluster) Status(ctx context.Context) (*siltv1.StatusResponse, error) {
	running := c.Running()
	if len(running) == 0 {
		return nil, errors.New("no agent is running")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	response, err := c.Admin(running[0]).Status(ctx, connect.NewRequest(&siltv1.StatusRequest{}))
	if err != nil {
		return nil, fmt.Errorf("status from %s: %w", running[0].Name, err)
	}
	return response.Msg, nil
}

// Ready returns nil if an agent says that it can take writes.
func (c *Cluster) Ready(ctx context.Context, a *Agent) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.get(ctx, "http://"+a.Listen+"/readyz", io.Discard)
}

func (c *Cluster) get(ctx context.Context, url string, body io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1024))
		return fmt.Errorf("%s answered %s: %s", url, response.Status, text)
	}
	_, err = io.Copy(body, response.Body)
	return err
}

// AwaitHealthy waits until every running agent is ready, and every journal whole.
func (c *Cluster) AwaitHealthy(ctx context.Context) error {
	return c.await(ctx, "a healthy cluster", func(*siltv1.StatusResponse) error { return nil })
}

// AwaitBalanced waits as AwaitHealthy does, and until each running agent carries its share.
func (c *Cluster) AwaitBalanced(ctx context.Context, partitions int) error {
	return c.await(ctx, "a balanced cluster", func(status *siltv1.StatusResponse) error {
		return balanced(status, len(c.Running()), partitions)
	})
}

// AwaitShares waits until each running agent carries its share, healthy or not.
func (c *Cluster) AwaitShares(ctx context.Context, partitions int) error {
	return meter.Await(ctx, Patience, "every agent to carry its share", func(ctx context.Context) error {
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		return balanced(status, len(c.Running()), partitions)
	})
}

func (c *Cluster) await(ctx context.Context, what string, also func(*siltv1.StatusResponse) error) error {
	var crash error
	err := meter.Await(ctx, Patience, what, func(ctx context.Context) error {
		if crash = c.Crashed(); crash != nil {
			return nil
		}
		for _, a := range c.Running() {
			if err := c.Ready(ctx, a); err != nil {
				return fmt.Errorf("%s: %w", a.Name, err)
			}
		}
		status, err := c.Status(ctx)
		if err != nil {
			return err
		}
		if len(status.GetProblems()) > 0 {
			return errors.New(strings.Join(status.GetProblems(), "; "))
		}
		return errors.Join(whole(status), also(status))
	})
	return errors.Join(crash, err)
}

// whole wants every open lane served from a full set of live disks. A disk counts only if an
// agent has it now, since a lane may not yet have noticed a wipe.
func whole(status *siltv1.StatusResponse) error {
	present := map[string]bool{}
	for _, a := range status.GetAgents() {
		present[a.GetDiskId()] = true
	}
	for _, lane := range status.GetLanes() {
		if lane.GetState() == siltv1.LaneState_LANE_STATE_CLOSED {
			continue
		}
		var live int32
		for _, replica := range lane.GetReplicas() {
			if replica.GetLive() && present[replica.GetDiskId()] {
				live++
			}
		}
		if lane.GetState() != siltv1.LaneState_LANE_STATE_SERVING || live < status.GetReplicas() {
			return fmt.Errorf("lane %s of %s is in %v with %d live disks", lane.GetId(), lane.GetOwner(), lane.GetState(), live)
		}
	}
	return nil
}

// balanced wants all partitions owned, and at least four fifths of an even share, rounded down,
// on each agent: a balancer that doesn't flap leaves some slack.
func balanced(status *siltv1.StatusResponse, agents, partitions int) error {
	var serving, owned int
	for _, a := range status.GetAgents() {
		if a.GetState() != siltv1.AgentState_AGENT_STATE_SERVING {
			continue
		}
		serving++
		owned += int(a.GetPartitions())
		if least := partitions * 4 / (5 * agents); int(a.GetPartitions()) < least {
			return fmt.Errorf("%s has %d of %d partitions", a.GetName(), a.GetPartitions(), partitions)
		}
	}
	if serving != agents || owned != partitions {
		return fmt.Errorf("%d of %d agents serve %d of %d partitions", serving, agents, owned, partitions)
	}
	return nil
}
