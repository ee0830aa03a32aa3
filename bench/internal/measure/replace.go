package measure

import (
	"context"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/silt/silt/bench/internal/drive"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
)

// Blank measures how soon a blank agent stands in for a lost one, with each amount of history
// in the bucket.
func (h *Harness) Blank(ctx context.Context, bucketBytes []int64) error {
	h.Table.note("An agent is killed and wiped at %s records/s, and started again once the others have taken over. Times are from "+
		"that start. Its share is four fifths of an even count of partitions, rounded down.", figure(h.Rate))
	for _, size := range bucketBytes {
		column := humanize.Bytes(uint64(size)) + " in the bucket"
		err := h.withSilt(ctx, rig.Options{}, h.Partitions, func(s *silt) error {
			history, err := s.fillBucket(ctx, size)
			if err != nil {
				return err
			}
			if err := s.createTopic(ctx, "live", h.Partitions); err != nil {
				return err
			}
			err = s.underLoad(ctx, "live", h.Partitions, func(ctx context.Context, load *steady) error {
				for run := range h.Runs {
					if err := s.replaceWithBlank(ctx, load, s.Agents[run%len(s.Agents)], column); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				return err
			}
			return s.readBack(ctx, meter.NewTally(h.Orders, history))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// fillBucket writes until the bucket holds size bytes, and returns how many orders that took.
func (s *silt) fillBucket(ctx context.Context, size int64) (written int64, err error) {
	const roundBytes = 2 << 30 // Of values; a round ends with a line of progress.
	generator := s.harness.Orders
	for {
		stored, err := s.BucketBytes(ctx)
		if err != nil || stored >= size {
			return written, err
		}
		s.harness.Log.Printf("the bucket holds %s of %s", humanize.Bytes(uint64(stored)), humanize.Bytes(uint64(size)))
		// Orders shrink by less than four, so the last round overshoots a little.
		records := min(4*(size-stored), roundBytes)/int64(generator.Size()) + 1
		writer := drive.Writer{Client: s.client, Topic: topic, Orders: generator, First: written, Records: records}
		if _, err := writer.Write(ctx, ctx); err != nil {
			return written, err
		}
		written += records
		if err := s.settle(ctx); err != nil {
			return written, err
		}
	}
}

func (s *silt) replaceWithBlank(ctx context.Context, load *steady, a *rig.Agent, column string) error {
	if err := a.Wipe(); err != nil {
		return err
	}
	if err := load.flows(ctx, leadIn); err != nil {
		return err
	}
	start := time.Now()
	if err := a.Start(); err != nil {
		return err
	}
	for _, stage := range []struct {
		row   string
		await func() error
	}{
		{"Ready after, s", func() error {
			return meter.Await(ctx, rig.Patience, a.Name, func(ctx context.Context) error { return s.Ready(ctx, a) })
		}},
		{"Carries its share after, s", func() error { return s.AwaitShares(ctx, s.partitions) }},
		{"Every journal whole after, s", func() error { return s.AwaitHealthy(ctx) }},
	} {
		if err := stage.await(); err != nil {
			return err
		}
		s.harness.record(stage.row, column, time.Since(start).Seconds())
	}
	return nil
}

// Rolling restarts each agent in turn under load. Any error that a client sees fails it.
func (h *Harness) Rolling(ctx context.Context) error {
	for range h.Runs {
		err := h.withSilt(ctx, rig.Options{}, h.Partitions, func(s *silt) error {
			return s.underLoad(ctx, topic, h.Partitions, s.rollingRestart)
		})
		if err != nil {
			return err
		}
	}
	h.Table.note("At %s records/s, neither the producer nor the tail reader got an error in any run.", figure(h.Rate))
	return nil
}

func (s *silt) rollingRestart(ctx context.Context, load *steady) error {
	start := time.Now()
	for _, a := range s.Agents {
		if err := a.Stop(); err != nil {
			return err
		}
		if err := s.StartAll(ctx); err != nil {
			return err
		}
	}
	s.harness.record("Rolling restart, s", siltColumn, time.Since(start).Seconds())
	if err := s.AwaitBalanced(ctx, s.partitions); err != nil {
		return err
	}
	if err := load.flows(ctx, 0); err != nil {
		return err
	}
	s.harness.record("Longest gap in acks, ms", siltColumn, milliseconds(slices.Max(load.acks.Longest())))
	s.harness.record("Longest gap in tail reads, ms", siltColumn, milliseconds(slices.Max(load.reads.Longest())))
	return nil
}
