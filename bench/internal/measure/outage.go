package measure

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
)

// Outages names the ways to lose a service: a killed one refuses connections, and a frozen one
// takes them and never answers.
var Outages = []string{"bucket-killed", "bucket-frozen", "etcd-killed", "etcd-frozen"}

// Outage measures writes and tail reads while a service is down, and the catching up afterwards.
func (h *Harness) Outage(ctx context.Context, names []string, length time.Duration) error {
	h.Table.note("Outages last %v, at %s records/s. Caught up means healthy, with all that was acknowledged in the outage "+
		"in the bucket; no flush is asked for.", length, figure(h.Rate))
	for range h.Runs {
		for _, name := range names {
			err := h.withSilt(ctx, rig.Options{}, h.Partitions, func(s *silt) error {
				return s.underLoad(ctx, topic, h.Partitions, func(ctx context.Context, load *steady) error {
					return s.outage(ctx, load, name, length)
				})
			})
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func (s *silt) outage(ctx context.Context, load *steady, name string, length time.Duration) error {
	service, how, _ := strings.Cut(name, "-")
	process, restore := s.MinIO.Process, s.MinIO.Restart
	if service == "etcd" {
		process, restore = s.Etcd.Process, s.Etcd.Restart
	}
	if how == "frozen" {
		process.Signal(syscall.SIGSTOP)
		restore = func(context.Context) error {
			process.Signal(syscall.SIGCONT)
			return nil
		}
	} else {
		process.Kill()
	}
	if err := meter.Sleep(ctx, length); err != nil {
		return err
	}
	ends := make([]int64, len(load.ends))
	for i := range ends {
		ends[i] = load.ends[i].Load()
	}
	if err := restore(ctx); err != nil {
		return err
	}
	restored := time.Now()
	if err := s.awaitFlushed(ctx, ends); err != nil {
		return err
	}
	if err := s.AwaitHealthy(ctx); err != nil {
		return err
	}
	caughtUp := time.Since(restored)
	if err := load.flows(ctx, leadIn); err != nil {
		return err
	}
	row := service + " " + how
	s.harness.record(row+": longest gap in acks, ms", siltColumn, milliseconds(slices.Max(load.acks.Longest())))
	s.harness.record(row+": longest gap in tail reads, ms", siltColumn, milliseconds(slices.Max(load.reads.Longest())))
	s.harness.record(row+": caught up after, s", siltColumn, caughtUp.Seconds())
	return nil
}

func (s *silt) awaitFlushed(ctx context.Context, ends []int64) error {
	return meter.Await(ctx, rig.Patience, "the backlog to reach the bucket", func(ctx context.Context) error {
		status, err := s.client.DescribeTopic(ctx, topic)
		if err != nil {
			return err
		}
		for _, p := range status.Partitions {
			if p.Flushed < ends[p.Partition] {
				return fmt.Errorf("partition %d is flushed to %d of %d", p.Partition, p.Flushed, ends[p.Partition])
			}
		}
		return nil
	})
}
