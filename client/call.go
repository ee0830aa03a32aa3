package client

import (
	"context"
	"time"

	"connectrpc.com/connect"

	"github.com/silt/silt/internal/apierr"
)

// stallAfter is how long an agent may leave a request unanswered before it is under suspicion.
const stallAfter = 500 * time.Millisecond

type unary[Req, Res any] = func(context.Context, *connect.Request[Req]) (*connect.Response[Res], error)

// method picks a unary call from an agent's services.
type method[Req, Res any] func(endpoint) unary[Req, Res]

// retry repeats attempt until it succeeds, fails for good, or has failed for all of patience.
func retry[T any](ctx context.Context, c *Client, patience time.Duration, attempt func(context.Context) (T, error)) (T, error) {
	ctx, cancel := c.bind(ctx)
	defer cancel(nil)
	start := time.Now()
	for wait := backoff(0); ; wait = backoff(wait) {
		value, err := attempt(ctx)
		switch {
		case err == nil || !apierr.Transient(err):
			return value, err
		case ctx.Err() == nil && time.Since(start) >= patience:
			return value, gaveUp(patience, err)
		case !sleep(ctx, wait):
			return value, context.Cause(ctx)
		}
		c.noteDelay(start, err)
	}
}

// call makes a unary call that is safe to repeat, on whichever agent will serve it within patience.
func call[Req, Res any](ctx context.Context, c *Client, patience time.Duration, m method[Req, Res], request *Req) (*Res, error) {
	deadline := time.Now().Add(patience)
	return retry(ctx, c, patience, func(ctx context.Context) (*Res, error) {
		// The grace lets the last attempt bring back a cause that is worth reporting.
		ctx, cancel := context.WithDeadline(ctx, deadline.Add(time.Second))
		defer cancel()
		return callAgent(ctx, c.agents, c.agents.ranked("")[0], m, request)
	})
}

// callAgent makes one attempt. A slow call may be honest work or a frozen agent, so the agent
// is probed while it lasts, and left once it is silent where another answers.
func callAgent[Req, Res any](ctx context.Context, a *agents, address string, m method[Req, Res], request *Req) (*Res, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silent := failure(apierr.Unavailable, "%s stopped answering", address)
	go func() {
		for sleep(ctx, stallAfter) {
			if a.isSilent(ctx, address) {
				cancel(silent)
			}
		}
	}()
	response, err := m(endpoint{address, a.transport})(ctx, connect.NewRequest(request))
	if err == nil {
		return response.Msg, nil
	}
	if err = fromCall(address, err); context.Cause(ctx) == silent {
		err = silent
	}
	if apierr.Transient(err) {
		a.demote(address)
	}
	return nil, err
}

func (a *agents) isSilent(ctx context.Context, address string) bool {
	limited, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if probe(limited, a.transport, address) == nil {
		return false
	}
	a.demote(address)
	other, err := a.anyAlive(ctx)
	return err == nil && other != address
}
