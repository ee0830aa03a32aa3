package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
)

// archiveCommands returns the measures of the archive.
func archiveCommands(s *setup) []*cobra.Command {
	storage := s.measurement("storage", "The bucket's size after collection, beside zstd -1", "--runs 1",
		func(ctx context.Context, m *measurement) error { return m.Storage(ctx, m.records, m.lone) },
	).withRecords().withLone().withDefault("lone", "50000")

	requests := s.measurement("requests", "PUTs for each GiB of a full load, and GETs for each GiB of a backfill", "--duration 1m",
		func(ctx context.Context, m *measurement) error { return m.Requests(ctx, m.length) },
	).withLength("duration", 10*time.Minute, "how long the load runs; the disk must hold twice what it stores").
		withDefault("partitions", "100").withDefault("runs", "1")

	var segments int64
	index := s.measurement("index", "etcd's size, an agent's start and a seek's GETs, with a made-up year of segments", "--segments 1000000",
		func(ctx context.Context, m *measurement) error { return m.Index(ctx, segments) },
	).withDefault("partitions", "100")
	index.Flags().Int64Var(&segments, "segments", 20_000_000, "how many segments the index has")
	atLeastOne(index, "segments", &segments)

	var delay time.Duration
	cold := s.measurement("cold", "A backfill from segments, with and without a delay on every bucket request", "--delay 100ms",
		func(ctx context.Context, m *measurement) error { return m.Cold(ctx, m.records, delay) },
	).withRecords().withProfiles()

	var backfillRate float64
	beside := s.measurement("beside", "A steady producer's acks, with and without a rate-limited backfill from a slow bucket", "--backfill-rate 50000",
		func(ctx context.Context, m *measurement) error { return m.Beside(ctx, backfillRate, m.length, delay) },
	).withRate().withLength("duration", 30*time.Second, "how long each load runs")
	beside.Flags().Float64Var(&backfillRate, "backfill-rate", 20_000, "the backfill's records a second")
	atLeastOne(beside, "backfill-rate", &backfillRate)

	for _, m := range []*measurement{cold, beside} {
		m.Flags().DurationVar(&delay, "delay", 30*time.Millisecond, "what is added to every bucket request")
		atLeastOne(m, "delay", &delay)
	}
	return []*cobra.Command{storage.Command, requests.Command, index.Command, cold.Command, beside.Command}
}

func (m *measurement) withDefault(flag, value string) *measurement {
	f := m.Flags().Lookup(flag)
	f.DefValue = value
	cobra.CheckErr(f.Value.Set(value))
	return m
}
