package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/silt/silt/bench/internal/kafkapeer"
	"github.com/silt/silt/bench/internal/measure"
	"github.com/silt/silt/bench/internal/natspeer"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/internal/servers"
)

func compareCommand(s *setup) *cobra.Command {
	var o measure.Comparison
	var out string
	queue := queueMeasurement(s)
	m := s.measurement("compare", "Silt beside Kafka and NATS, with each ratio and its target", "--only write --systems silt,door --runs 1 --profile prof",
		func(ctx context.Context, m *measurement) error {
			if err := m.findPeers(ctx, &o); err != nil {
				return err
			}
			withQueue, err := chooseQueues(queue, o)
			if err != nil {
				return err
			}
			if !withQueue && !o.WantsAny() {
				return errors.New("none of --systems takes part in any row of --only")
			}
			o.Checked = func() error { return nil }
			if out != "" {
				if err := os.MkdirAll(out, 0o755); err != nil {
					return err
				}
				file := filepath.Join(out, time.Now().UTC().Format("20060102-150405.json"))
				o.Checked = func() error {
					if err := m.Table.Save(file); err != nil {
						return err
					}
					_, err := writeReport(out)
					return err
				}
			}
			if err := m.Compare(ctx, o); err != nil || !withQueue {
				return err
			}
			if err := queue.take(ctx, m); err != nil {
				return err
			}
			return o.Checked()
		},
	).withOnly(measure.Rows).withLength("duration", 20*time.Second, "how long each load is timed").withProfiles().
		withComparison(&o, slices.Concat(measure.Systems, []string{"rabbitmq", "redis"}))
	m.Flags().AddFlagSet(batchingFlags(queue))
	m.render = (*measure.Table).Report
	m.Flags().StringVar(&out, "out", "", "a folder for the figures as JSON, and for a table and a chart of all that it holds")
	m.Flags().BoolVar(&o.AllCells, "all-cells", false, "also the cells of peers without fsync that no target needs")
	m.Flags().IntVar(&o.ManyPartitions, "many-partitions", 1000, "the partitions of the row of that name")
	m.Flags().Float64Var(&o.GapRate, "gap-rate", 5000, "records a second while a server is killed")
	atLeastOne(m, "many-partitions", &o.ManyPartitions)
	atLeastOne(m, "gap-rate", &o.GapRate)
	return m.Command
}

// batchingFlags returns those of the queue's flags that say how each system is driven.
func batchingFlags(queue *measurement) *pflag.FlagSet {
	flags := new(pflag.FlagSet)
	queue.Flags().VisitAll(func(f *pflag.Flag) {
		if strings.HasSuffix(f.Name, "-consumers") || strings.HasSuffix(f.Name, "-window") {
			f.Usage = "in the queue: " + f.Usage
			flags.AddFlag(f)
		}
	})
	return flags
}

// chooseQueues gives the queue's measure its systems of a comparison, and reports whether there are any.
func chooseQueues(queue *measurement, o measure.Comparison) (bool, error) {
	systems := slices.DeleteFunc(slices.Clone(measure.QueueSystems), func(name string) bool {
		return !slices.Contains(o.Rows, "queue") || !slices.Contains(o.Systems, name) || name == "nats" && !o.AllCells
	})
	if len(systems) == 0 {
		return false, nil
	}
	if err := queue.Flags().Set("systems", strings.Join(systems, ",")); err != nil {
		return false, err
	}
	return true, queue.prepare()
}

func trialCommand(s *setup) *cobra.Command {
	var o measure.Comparison
	m := s.measurement("trial", "Each system with other settings of its client, to choose the flags of compare", "--systems kafka-fsync --only latency",
		func(ctx context.Context, m *measurement) error {
			if err := m.findPeers(ctx, &o); err != nil {
				return err
			}
			return m.Trial(ctx, o)
		},
	).withOnly(measure.TrialRows).withLength("duration", 3*time.Second, "how long each setting is timed").withComparison(&o, measure.Systems)
	m.render = (*measure.Table).Plain
	return m.withDefault("runs", "1").Command
}

func reportCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "report FOLDER",
		Short:   "Join the figures that compare --out has saved, into table.md and chart.svg",
		Long:    "A cell that several files have is taken from the last by name, which is the newest.",
		Example: "  siltbench report figures",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			report, err := writeReport(args[0])
			if err == nil {
				_, err = fmt.Print(report)
			}
			return err
		},
	}
}

func writeReport(dir string) (string, error) {
	table, err := measure.Load(dir)
	if err != nil {
		return "", err
	}
	report := table.Report()
	return report, errors.Join(
		os.WriteFile(filepath.Join(dir, "table.md"), []byte(report), 0o644),
		os.WriteFile(filepath.Join(dir, "chart.svg"), []byte(table.Chart()), 0o644))
}

// findPeers completes a comparison, and fails before anything is measured if a peer is missing.
func (m *measurement) findPeers(ctx context.Context, o *measure.Comparison) (err error) {
	// The clients share their cores with the servers, and memory is not what is short.
	debug.SetGCPercent(400)
	o.Rows, o.Length = m.only, m.length
	if slices.Contains(o.Systems, "kafka") || slices.Contains(o.Systems, "kafka-fsync") {
		if _, _, err := servers.FindKafka(); err != nil {
			return err
		}
	}
	if slices.Contains(o.Systems, "nats") || slices.Contains(o.Systems, "nats-fsync") {
		m.NATS, err = rig.FindNATS(ctx)
	}
	return err
}

func (m *measurement) withComparison(o *measure.Comparison, systems []string) *measurement {
	flags := m.Flags()
	flags.StringSliceVar(&o.Systems, "systems", systems, "the systems to run; door is Silt with Kafka's client")
	flags.DurationVar(&o.WarmUp, "warm-up", 5*time.Minute, "the longest that Kafka is warmed, if its JIT compilers don't calm down sooner")
	flags.BoolVar(&o.Keyless, "keyless", false, "send no keys, so that clients fill one partition's batch at a time")
	flags.Float64Var(&o.LatencyRate, "latency-rate", 20_000, "records a second while latency is measured")
	flags.StringArrayVar(&o.KafkaProperties, "kafka-property", nil, "KEY=VALUE for every Kafka broker; may be repeated")
	m.checks = append(m.checks, func() error { return oneOf("systems", systems, o.Systems) })
	atLeastOne(m, "warm-up", &o.WarmUp)
	atLeastOne(m, "latency-rate", &o.LatencyRate)

	o.Tuning = measure.DefaultTuning
	m.kafkaSettings("kafka", "the client of Kafka and the door, with sizes in KiB", &o.Tuning.Kafka)
	m.kafkaSettings("kafka-latency", "the same for latency and the gap", &o.Tuning.KafkaLatency)
	m.natsSettings("nats", "the client of NATS without fsync", &o.Tuning.NATS)
	m.natsSettings("nats-fsync", "the client of NATS with fsync", &o.Tuning.NATSFsync)
	m.natsSettings("nats-latency", "the client of NATS for latency", &o.Tuning.NATSLatency)
	flags.BoolVar(&o.Tuning.SiltLatencyZstd, "silt-latency-zstd", o.Tuning.SiltLatencyZstd, "whether Silt's own client compresses for latency too")
	return m.withDefault("partitions", "10")
}

func (m *measurement) kafkaSettings(flag, usage string, s *kafkapeer.Settings) {
	fields := new(pflag.FlagSet)
	fields.StringVar(&s.Codec, "codec", s.Codec, "")
	fields.IntVar(&s.BatchKiB, "batch", s.BatchKiB, "")
	fields.DurationVar(&s.Linger, "linger", s.Linger, "")
	fields.IntVar(&s.Producers, "producers", s.Producers, "")
	fields.IntVar(&s.FetchKiB, "fetch", s.FetchKiB, "")
	m.settings(flag, usage, fields, s)
}

func (m *measurement) natsSettings(flag, usage string, s *natspeer.Settings) {
	fields := new(pflag.FlagSet)
	fields.StringVar(&s.Publish, "publish", s.Publish, "")
	fields.IntVar(&s.Batch, "batch", s.Batch, "")
	fields.IntVar(&s.Streams, "streams", s.Streams, "")
	fields.StringVar(&s.Replay, "replay", s.Replay, "")
	m.settings(flag, usage, fields, s)
}

type settings interface {
	fmt.Stringer
	Check() error
}

// settings adds a flag of KEY=VALUE pairs, each of which sets one of the fields of s.
func (m *measurement) settings(flag, usage string, fields *pflag.FlagSet, s settings) {
	pairs := m.Flags().StringToString(flag, nil, usage)
	m.Flags().Lookup(flag).DefValue = s.String()
	m.checks = append(m.checks, func() (err error) {
		for key, value := range *pairs {
			if fields.Set(key, value) != nil {
				err = errors.Join(err, fmt.Errorf("%s=%s is no such setting as in %v", key, value, m.Flags().Lookup(flag).DefValue))
			}
		}
		if err = errors.Join(err, s.Check()); err != nil {
			return fmt.Errorf("--%s: %w", flag, err)
		}
		return nil
	})
}
