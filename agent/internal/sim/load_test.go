package sim

import (
	"context"
	"sync"
	"time"

	"github.com/silt/silt/internal/await"
)

// pulse measures the pauses in a run of events.
type pulse struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
}

func (p *pulse) beat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.last.IsZero() {
		p.longest = max(p.longest, time.Since(p.last))
	}
	p.last = time.Now()
}

func (p *pulse) since(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last.After(t)
}

// longestPause counts the one that is going on, too.
func (p *pulse) longestPause() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return max(p.longest, time.Since(p.last))
}

// load is clients that run in the background: a producer for each partition and a second for the
// first, a reader at the tail, and one who seeks to the end and now and then reads from the start.
type load struct {
	c         *cluster
	producers []*producer
	tail      *reader
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// startLoad returns once every producer has had an ack.
func (c *cluster) startLoad(pace time.Duration) *load {
	c.t.Helper()
	ctx, stop := context.WithCancel(c.life)
	l := &load{c: c, tail: c.reader(), stop: stop}
	for i := range c.partitions + 1 {
		p := c.producer(int32(i % c.partitions))
		l.producers = append(l.producers, p)
		l.running.Go(func() { p.run(ctx, pace) })
	}
	l.running.Go(func() { l.tail.follow(ctx) })
	l.running.Go(func() { l.browse(ctx) })
	c.tasks.Go(l.running.Wait)
	l.awaitProgress()
	return l
}

func (l *load) browse(ctx context.Context) {
	c := l.c
	for await.Sleep(ctx, upTo(c.chance, 600*time.Millisecond)) == nil {
		call, cancel := context.WithTimeout(ctx, time.Second)
		if c.chance.IntN(20) == 0 {
			_ = c.reader().read(call, c.anyCore(), c.ledger.ends())
		} else {
			_, _ = c.seekEnds(call, c.anyCore(), c.chance.Int32N(int32(c.partitions)))
		}
		cancel()
	}
}

// awaitProgress waits until every producer has had a new ack, and the tail reader has got that far.
func (l *load) awaitProgress() {
	l.c.t.Helper()
	began := time.Now()
	for _, p := range l.producers {
		l.c.await("progress", func() error {
			return unless(p.acks.since(began), "a producer of partition %d has no new ack", p.partition)
		})
	}
	ends := l.c.ledger.ends()
	l.c.await("the tail reader", func() error { return l.tail.reached(ends) })
}

// finish requires progress, and stops the clients.
func (l *load) finish() {
	l.c.t.Helper()
	l.awaitProgress()
	l.stop()
	l.running.Wait()
}

// longestPause is the longest that a producer went without an ack, or a partition without a record at the tail.
func (l *load) longestPause() (longest time.Duration) {
	for _, p := range l.producers {
		longest = max(longest, p.acks.longestPause(), l.tail.pulses[p.partition].longestPause())
	}
	return longest
}
