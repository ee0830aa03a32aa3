package measure

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/client"
)

// warmUpRecords are sent before lone records are timed, to open every connection and file.
const warmUpRecords = 200

// Write measures the durable write rate.
func (h *Harness) Write(ctx context.Context, records int64) error {
	nats, err := h.calibrate(ctx, records)
	if err != nil {
		return err
	}
	h.Table.note("Writes: %s orders of %d bytes. Silt has %d partitions and flushes as it goes; settled means that all is in the bucket, "+
		"or applied by every replica of a peer. CPU covers both.", humanize.Comma(records), h.Orders.Size(), h.Partitions)
	if h.NATS != "" {
		h.Table.note("NATS publishes in mode %s; streams: %d.", nats.write.Publish, nats.write.Streams)
	}
	return h.alternate(ctx, h.contenders(nats.write), func(column string, s system) error {
		err := h.costed(ctx, column, s, "write", records, func() error {
			start := time.Now()
			if err := s.write(ctx, records); err != nil {
				return err
			}
			h.record("Durable writes, records/s", column, float64(records)/time.Since(start).Seconds())
			if err := s.settle(ctx); err != nil {
				return err
			}
			h.record("Durable writes until settled, records/s", column, float64(records)/time.Since(start).Seconds())
			return nil
		})
		if err != nil {
			return err
		}
		return s.readBack(ctx, meter.NewTally(h.Orders, records))
	})
}

// Latency measures the ack of a record that is sent when no other is in flight.
func (h *Harness) Latency(ctx context.Context, records int64) error {
	h.Table.note("Lone records: %s, one after another.", humanize.Comma(records))
	return h.alternate(ctx, h.contenders(h.oneStream()), func(column string, s system) error {
		latencies := new(meter.Histogram)
		err := s.profile(ctx, "latency", func() error {
			for i := range warmUpRecords + records {
				value, start := h.Orders.Order(i), time.Now()
				if err := s.writeOne(ctx, value); err != nil {
					return err
				}
				if i >= warmUpRecords {
					latencies.Add(time.Since(start))
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
		h.record("Ack of a lone record, median, ms", column, milliseconds(latencies.Quantile(0.5)))
		h.record("Ack of a lone record, p99, ms", column, milliseconds(latencies.Quantile(0.99)))
		if err := s.settle(ctx); err != nil {
			return err
		}
		return s.readBack(ctx, meter.NewTally(h.Orders, warmUpRecords+records))
	})
}

// Backfill measures a new reader of the whole topic: for Silt, of its packs and then of its segments.
func (h *Harness) Backfill(ctx context.Context, records int64) error {
	nats, err := h.calibrate(ctx, records)
	if err != nil {
		return err
	}
	h.Table.note("Backfill: %s orders of %d bytes. Silt's agents are first replaced by blank ones, and read packs from MinIO. "+
		"The topic is then archived, and read from Parquet in the same way. The kernel's page cache is left as it is.", humanize.Comma(records), h.Orders.Size())
	if h.NATS != "" {
		h.Table.note("NATS replays in mode %s, without a restart; streams: %d.", nats.replay.Replay, nats.replay.Streams)
	}
	return h.alternate(ctx, h.contenders(nats.replay, keepPacks...), func(column string, s system) error {
		if err := fill(ctx, s, records); err != nil {
			return err
		}
		if err := h.backfill(ctx, column, s, "backfill", records); err != nil {
			return err
		}
		return h.backfillFromParquet(ctx, column, s, records)
	})
}

// keepPacks leaves records in packs until a measure has them archived, however long it runs.
var keepPacks = []string{"--archive-after", "1000h"}

// backfillFromParquet follows a backfill from packs, and does nothing with a peer.
func (h *Harness) backfillFromParquet(ctx context.Context, column string, contender system, records int64) error {
	s, ok := contender.(*silt)
	if !ok {
		return nil
	}
	status, err := s.client.DescribeTopic(ctx, topic)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(status.Partitions, func(p client.PartitionStatus) bool { return p.Archived > 0 }) {
		return errors.New("the backfill was not all from packs: some were archived already")
	}
	err = h.costed(ctx, column, s, "archiving", records, func() error {
		start := time.Now()
		if err := s.client.FlushArchive(ctx, topic); err != nil {
			return err
		}
		h.record("Archiving, records/s", column, float64(records)/time.Since(start).Seconds())
		return nil
	})
	if err != nil {
		return err
	}
	return h.backfill(ctx, column, s, "Parquet backfill", records)
}

// Memory compares the agents' peaks, in a write, archiving and backfills, with those at ten times the data.
func (h *Harness) Memory(ctx context.Context, records int64) error {
	for _, n := range []int64{10 * records, records} {
		contenders := []contender{h.siltContender(humanize.Comma(n)+" records", keepPacks...)}
		err := h.alternate(ctx, contenders, func(column string, s system) error {
			if err := h.costed(ctx, column, s, "write", n, func() error { return fill(ctx, s, n) }); err != nil {
				return err
			}
			if err := h.backfill(ctx, column, s, "backfill", n); err != nil {
				return err
			}
			return h.backfillFromParquet(ctx, column, s, n)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func fill(ctx context.Context, s system, records int64) error {
	if err := s.write(ctx, records); err != nil {
		return err
	}
	return s.settle(ctx)
}

func (h *Harness) backfill(ctx context.Context, column string, s system, phase string, records int64) error {
	if err := s.chill(ctx); err != nil {
		return err
	}
	tally := meter.NewTally(h.Orders, records)
	return h.costed(ctx, column, s, phase, records, func() error {
		start := time.Now()
		if err := s.readBack(ctx, tally); err != nil {
			return err
		}
		h.record(strings.ToUpper(phase[:1])+phase[1:]+", records/s", column, float64(records)/time.Since(start).Seconds())
		return nil
	})
}

// costed runs a phase, and records its CPU time for each GB of values and the servers' peak memory.
func (h *Harness) costed(ctx context.Context, column string, s system, phase string, records int64, work func() error) error {
	own, services := s.pids()
	parties := []struct {
		name string
		pids []int
	}{{"servers", own}, {"etcd and MinIO", services}, {"client", []int{os.Getpid()}}}
	used := make([]time.Duration, len(parties))
	tally := func(sign time.Duration) error {
		for i, party := range parties {
			cpu, err := meter.CPU(party.pids...)
			if err != nil {
				return err
			}
			used[i] += sign * cpu
		}
		return nil
	}
	err := s.profile(ctx, phase, func() error {
		if err := tally(-1); err != nil {
			return err
		}
		if err := work(); err != nil {
			return err
		}
		return tally(+1)
	})
	if err != nil {
		return err
	}
	gigabytes, total := float64(records)*float64(h.Orders.Size())/1e9, 0.0
	for i, party := range parties {
		if len(party.pids) > 0 {
			h.record(fmt.Sprintf("CPU in %s: %s, s/GB", phase, party.name), column, used[i].Seconds()/gigabytes)
			total += used[i].Seconds()
		}
	}
	h.record(fmt.Sprintf("CPU in %s: all, s/GB", phase), column, total/gigabytes)
	for i, pid := range own {
		peak, err := meter.PeakResidentBytes(pid)
		if err != nil {
			return err
		}
		h.record(fmt.Sprintf("Peak memory after %s: server %d, MiB", phase, i+1), column, float64(peak)/(1<<20))
	}
	return nil
}
