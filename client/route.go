package client

import (
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// routeInterval is how often the route of a topic in use is refreshed when nothing is wrong.
const routeInterval = 3 * time.Second

// route is a topic and its owners at one revision. It never changes.
type route struct {
	topic    Topic
	owners   []string // An address for each partition; empty while it has no owner.
	agents   []*siltv1.Endpoint
	revision int64
}

func parseRoute(r *siltv1.RouteTopicResponse) (*route, error) {
	out := &route{topic: topicFromProto(r.GetTopic()), agents: r.GetAgents(), revision: r.GetRevision()}
	if out.topic.Partitions <= 0 || len(r.GetOwners()) != int(out.topic.Partitions) {
		return nil, failure(apierr.Unavailable, "an agent named %d owners for %d partitions", len(r.GetOwners()), out.topic.Partitions)
	}
	out.owners = make([]string, len(r.GetOwners()))
	for p, owner := range r.GetOwners() {
		if owner >= 0 && int(owner) < len(out.agents) {
			out.owners[p] = out.agents[owner].GetAddress()
		}
	}
	return out, nil
}

func (c *Client) askRoute(ctx context.Context, topic string, addresses []string) (*route, error) {
	return race(ctx, c.agents, addresses, func(ctx context.Context, address string) (*route, error) {
		request := connect.NewRequest(&siltv1.RouteTopicRequest{Topic: topic})
		response, err := endpoint{address, c.agents.transport}.topics().RouteTopic(ctx, request)
		if err != nil {
			return nil, fromCall(address, err)
		}
		c.agents.learn(response.Msg)
		return parseRoute(response.Msg)
	}, nil)
}

// firstRoute looks a topic up by name.
func (c *Client) firstRoute(ctx context.Context, topic string) (*route, error) {
	return retry(ctx, c, c.deliveryTimeout, func(ctx context.Context) (*route, error) {
		return c.askRoute(ctx, topic, c.agents.ranked(""))
	})
}

// nextRoute returns the newer of old and one agent's answer, or old when none answers. Its only
// error is that the topic is gone. An agent that is cut off answers with a stale route, so each
// turn asks another one first, and the suspects last.
func (c *Client) nextRoute(ctx context.Context, old *route, turn int, suspects []string) (*route, error) {
	addresses := slices.DeleteFunc(c.agents.ranked(""), func(a string) bool { return slices.Contains(suspects, a) })
	if len(addresses) > 0 {
		slices.Sort(addresses)
		turn %= len(addresses)
		addresses = slices.Concat(addresses[turn:], addresses[:turn])
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	fresh, err := c.askRoute(ctx, old.topic.Name, append(addresses, suspects...))
	switch {
	case apierr.CodeOf(err) == apierr.TopicNotFound:
		return old, err
	case err != nil || fresh.revision < old.revision:
		return old, nil
	case fresh.topic.ID != old.topic.ID:
		return old, topicReplaced(old.topic.Name)
	case fresh.topic.Partitions < old.topic.Partitions:
		return old, nil
	}
	return fresh, nil
}
