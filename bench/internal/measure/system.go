package measure

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/silt/silt/bench/internal/drive"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/client"
)

// system is a running log with one empty topic: Silt, or a peer.
type system interface {
	// write stores orders 0 to n-1 at full speed, and returns once all are acknowledged.
	write(ctx context.Context, n int64) error
	// writeOne stores a value and waits for its ack.
	writeOne(ctx context.Context, value []byte) error
	// settle finishes the work that the system does after an ack.
	settle(ctx context.Context) error
	// chill empties the caches that a backfill must not use.
	chill(ctx context.Context) error
	// readBack reads everything, as a new reader, and wants the tally complete.
	readBack(ctx context.Context, tally *meter.Tally) error
	// pids gives the system's own servers, and the services that they rely on.
	pids() (own, services []int)
	// profile runs work, and saves profiles of it if that was asked for.
	profile(ctx context.Context, phase string, work func() error) error
}

// contender starts a system, hands it to work, and ends it.
type contender struct {
	column string
	with   func(ctx context.Context, work func(system) error) error
}

func (h *Harness) siltContender(column string, flags ...string) contender {
	return contender{column, func(ctx context.Context, work func(system) error) error {
		return h.withSilt(ctx, rig.Options{Flags: flags}, h.Partitions, func(s *silt) error { return work(s) })
	}}
}

// contenders returns Silt, and the peers that there are.
func (h *Harness) contenders(nats NATSSettings, siltFlags ...string) []contender {
	all := []contender{h.siltContender(siltColumn, siltFlags...)}
	if h.NATS != "" {
		all = append(all, contender{natsColumn, func(ctx context.Context, work func(system) error) error {
			return h.withNATS(ctx, nats, func(n *natsSystem) error { return work(n) })
		}})
	}
	return all
}

// alternate runs each contender in turn, Runs times over, so that drift in the machine hits all alike.
func (h *Harness) alternate(ctx context.Context, contenders []contender, work func(column string, s system) error) error {
	for range h.Runs {
		for _, c := range contenders {
			if err := c.with(ctx, func(s system) error { return work(c.column, s) }); err != nil {
				return fmt.Errorf("%s: %w", c.column, err)
			}
		}
	}
	return nil
}

func (s *silt) write(ctx context.Context, n int64) error {
	_, err := drive.Writer{Client: s.client, Topic: topic, Orders: s.harness.Orders, Records: n}.Write(ctx, ctx)
	return err
}

func (s *silt) writeOne(ctx context.Context, value []byte) error {
	_, err := s.client.Append(ctx, topic, client.Record{Value: value})
	return err
}

func (s *silt) settle(ctx context.Context) error { return s.client.FlushCluster(ctx) }

// chill replaces the agents with blank ones, so that only the bucket has the records.
func (s *silt) chill(ctx context.Context) (err error) {
	if err := s.client.Close(); err != nil {
		return err
	}
	if err := s.ReplaceAll(ctx); err != nil {
		return err
	}
	if err := s.AwaitBalanced(ctx, s.partitions); err != nil {
		return err
	}
	fresh, err := s.Dial(ctx)
	if err == nil {
		s.client = fresh
	}
	return err
}

func (s *silt) readBack(ctx context.Context, tally *meter.Tally) error {
	s.groups++
	return drive.ReadBack(ctx, s.client, topic, fmt.Sprint("backfill-", s.groups), tally)
}

func (s *silt) pids() (own, services []int) {
	for _, a := range s.Running() {
		own = append(own, a.Process.Pid())
	}
	return own, []int{s.Etcd.Pid(), s.MinIO.Pid()}
}

func (s *silt) profile(ctx context.Context, phase string, work func() error) error {
	if s.harness.ProfileDir == "" {
		return work()
	}
	return s.Profile(ctx, filepath.Join(s.harness.ProfileDir, fmt.Sprintf("%s-%d", strings.ReplaceAll(strings.ToLower(phase), " ", "-"), s.harness.folders)), work)
}
