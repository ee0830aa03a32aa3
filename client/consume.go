package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/silt/silt/client/internal/selection"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// commitInterval spaces a member's commits, so that a fast reader doesn't flood etcd. Each costs
// etcd and the agents milliseconds of CPU.
const commitInterval = 200 * time.Millisecond

// StopAfter is what a handler returns to end Consume without an error, having dealt with only
// the first n records of its slice. Those are committed and the rest are not.
func StopAfter(n int) error { return stopAfter(n) }

type stopAfter int

func (n stopAfter) Error() string { return fmt.Sprintf("stopped after %d records", int(n)) }

// Consume reads a topic as the member of a group, replacing the one before it. It calls handle
// with one slice of records after another, as ReadBatches yields them, and commits each for which
// that returns nil. Delivery is at least once: after a crash the last slices come again.
//
// It starts at the group's cursors. A From option applies only to a group with none in this
// topic, and is committed at once. A partition that is added later starts at its start.
//
// Commits run behind the handler, and the last is stored before Consume returns, even when ctx
// has ended. If that fails, the error says so, and is not the context's. Otherwise Consume returns
// nil at an Until option's end or after StopAfter, or else the handler's or the context's error.
func (c *Client) Consume(ctx context.Context, topic, group string, handle func(context.Context, []Record) error, options ...ReadOption) error {
	r, err := c.newReader(ctx, topic, selection.Gather(options))
	if err != nil {
		return err
	}
	m, cursors, err := c.join(ctx, r, group)
	if err == nil {
		err = r.plan(ctx, bound{Offsets: offsetsOf(cursors), Edge: atStart.Edge})
	}
	if err != nil {
		return err
	}

	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	committed := make(chan error, 1)
	go func() {
		committed <- m.keepCommitting(context.WithoutCancel(ctx))
		stopReading()
	}()
	finish := sync.OnceValue(func() error {
		close(m.leaving)
		return <-committed
	})
	defer func() { _ = finish() }() // In case the handler panics.

	var handlerErr error
	readErr := r.run(readCtx, func(d *decoded) bool {
		handlerErr = m.handle(readCtx, d, handle)
		return handlerErr == nil
	})
	if _, stopped := errors.AsType[stopAfter](handlerErr); stopped {
		handlerErr = nil
	}
	if handlerErr == nil {
		handlerErr = readErr
	}
	commitErr := finish()
	switch {
	case commitErr == nil:
		return handlerErr
	case handlerErr == nil || errors.Is(handlerErr, context.Canceled) || errors.Is(handlerErr, context.DeadlineExceeded):
		return commitErr
	}
	return errors.Join(handlerErr, commitErr)
}

// member commits the cursors of one Join.
type member struct {
	client         *Client
	group, topicID string
	epoch          int64
	moved          signal
	leaving        chan struct{}

	mu          sync.Mutex
	uncommitted map[int32]int64
}

// join returns the group's cursors, and makes them if it has none.
func (c *Client) join(ctx context.Context, r *reader, group string) (*member, []Position, error) {
	response, err := call(ctx, c, c.deliveryTimeout, func(e endpoint) unary[siltv1.JoinRequest, siltv1.JoinResponse] {
		return e.groups().Join
	}, &siltv1.JoinRequest{Group: group, Topic: r.name})
	if err != nil {
		return nil, nil, err
	}
	if response.GetTopicId() != r.topicID {
		return nil, nil, topicReplaced(r.name)
	}
	m := &member{
		client: c, group: group, topicID: r.topicID, epoch: response.GetEpoch(),
		moved: newSignal(), leaving: make(chan struct{}), uncommitted: map[int32]int64{},
	}
	var cursors []Position
	for _, p := range response.GetCursors() {
		cursors = append(cursors, Position{p.GetPartition(), p.GetOffset()})
	}
	if len(cursors) > 0 {
		return m, cursors, nil
	}
	// Without a commit now, a group that starts at the end and stops before its first record
	// would start at a later end next time, and miss what came between.
	topic, from := r.route.topic, r.options.From
	if err := c.checkNotPastEnd(ctx, topic, from.Offsets); err != nil {
		return nil, nil, err
	}
	starts, err := c.resolve(ctx, topic, from, partitionRange(0, topic.Partitions))
	if err != nil {
		return nil, nil, err
	}
	for p := range topic.Partitions {
		cursors = append(cursors, Position{p, starts[p]})
	}
	m.advance(cursors)
	return m, cursors, m.commit(ctx)
}

// handle gives one delivery to the handler, and moves the cursors over what it dealt with.
func (m *member) handle(ctx context.Context, d *decoded, handle func(context.Context, []Record) error) error {
	if len(d.records) == 0 {
		m.advance(d.next)
		return nil
	}
	// The handler may reorder or overwrite its slice, so its positions are noted first.
	after := make([]Position, len(d.records))
	for i := range d.records {
		after[i] = Position{d.records[i].Partition, d.records[i].Offset + 1}
	}
	err := handle(ctx, d.records)
	if err == nil {
		m.advance(d.next)
	} else if n, ok := errors.AsType[stopAfter](err); ok {
		m.advance(after[:min(max(int(n), 0), len(after))])
	}
	return err
}

func (m *member) advance(positions []Position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, p := range positions {
		m.uncommitted[p.Partition] = p.Offset
	}
	m.moved.raise()
}

// keepCommitting stores the cursors as they move, until the member leaves or a commit fails.
func (m *member) keepCommitting(ctx context.Context) error {
	for {
		select {
		case <-m.moved:
		case <-m.leaving:
			return m.commit(ctx)
		}
		if err := m.commit(ctx); err != nil {
			return err
		}
		select {
		case <-time.After(commitInterval):
		case <-m.leaving:
		}
	}
}

func (m *member) commit(ctx context.Context) error {
	request := &siltv1.CommitRequest{Group: m.group, TopicId: m.topicID, Epoch: m.epoch}
	m.mu.Lock()
	for partition, offset := range m.uncommitted {
		request.Cursors = append(request.Cursors, &siltv1.Position{Partition: partition, Offset: offset})
	}
	clear(m.uncommitted)
	m.mu.Unlock()
	if len(request.Cursors) == 0 {
		return nil
	}
	_, err := call(ctx, m.client, m.client.deliveryTimeout, func(e endpoint) unary[siltv1.CommitRequest, siltv1.CommitResponse] {
		return e.groups().Commit
	}, request)
	if err != nil {
		return fmt.Errorf("group %q could not commit its cursors, so records may be delivered again: %w", m.group, err)
	}
	return nil
}
