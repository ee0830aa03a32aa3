// Package faults runs clients against real agents while it kills, freezes, wipes and cuts them
// off by a seeded plan, and checks all that the clients saw.
package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/silt/silt/bench/internal/history"
	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/bench/orders"
)

// maxRecords bounds the history at about 230 MB, and the bucket at about 2.5 GB.
// A long run lowers its rate to fit.
const maxRecords = 8_000_000

// A seed picks one. With the longest, most of what is at risk has not reached the bucket.
var flushIntervals = []string{"300ms", "2s", "10s"}

// Options describes a run.
type Options struct {
	// Silt is the path of the binary.
	Silt string
	// Dir takes the data and the logs.
	Dir  string
	Seed uint64
	// Duration is how long new faults keep coming.
	Duration time.Duration
	// Rate is the records a second of all producers together.
	Rate float64
	// Replicas is 3 or 5. The run starts with as many agents.
	Replicas int
	// ServeFlags are added to every agent's.
	ServeFlags []string
	// Log gets a line for each fault, as faults.log in Dir does.
	Log io.Writer
}

// Result says how much a run did.
type Result struct {
	Episodes    int
	Sent, Acked int64
	// These count the commits that were confirmed to members of the Kafka groups, by their protocol.
	ClassicCommits, ConsumerCommits int64
	// These were seen in the bucket between episodes, and later deleted.
	PacksDeleted, SegmentsDeleted int
}

// Run fails on a violation in the history, an agent that crashes, an error in a patient client,
// and a cluster that doesn't heal or take writes once its faults have ended.
func Run(ctx context.Context, o Options) (Result, error) {
	if o.Replicas != 3 && o.Replicas != 5 || o.Duration <= 0 || !(o.Rate > 0) {
		return Result{}, errors.New("a fault run needs 3 or 5 replicas, and a duration and a rate above 0")
	}
	result, err := run(ctx, o)
	if err != nil {
		err = fmt.Errorf("seed %d failed in episode %d; the logs are in %s:\n%w", o.Seed, result.Episodes, o.Dir, err)
	}
	return result, err
}

func run(ctx context.Context, o Options) (result Result, err error) {
	logFile, err := os.Create(filepath.Join(o.Dir, "faults.log"))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, logFile.Close()) }()
	kafkaLog, err := os.Create(filepath.Join(o.Dir, "kafka-clients.log"))
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, kafkaLog.Close()) }()
	generator, err := orders.New(o.Seed, orders.DefaultSize)
	if err != nil {
		return result, err
	}
	flags := slices.Concat([]string{"--flush-interval", flushIntervals[o.Seed%uint64(len(flushIntervals))]}, archiveFlags, o.ServeFlags)
	cluster, err := rig.Start(ctx, rig.Options{Silt: o.Silt, Dir: o.Dir, Agents: o.Replicas, Replicas: o.Replicas, Flags: flags, Proxied: true, Kafka: true})
	if err != nil {
		return result, err
	}
	defer cluster.Close()
	store, err := cluster.Store()
	if err != nil {
		return result, err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	checker := history.New(len(producers)+len(kafkaProducers), partitions)
	work := &workload{generator, checker, meter.NewGaps(partitions), meter.NewGaps(partitions)}
	t := trial{
		Options:  o,
		injector: &injector{cluster, log.New(io.MultiWriter(o.Log, logFile), "", log.Ltime|log.Lmicroseconds), map[*rig.Agent]bool{}},
		clients:  &clients{workload: work, cluster: cluster, fail: fail, kafkaLog: kafkaLog},
		census:   census{store: store, deleted: map[string]int{}},
	}
	t.injector.log.Printf("seed %d, agents run with %v", o.Seed, flags)
	err = t.run(ctx)
	result.Episodes, result.PacksDeleted, result.SegmentsDeleted = t.episodes, t.census.deleted["packs"], t.census.deleted["segments"]
	result.Sent, result.Acked = checker.Counts()
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	if t.clients.stopWriting != nil {
		t.clients.stop()
	}
	for _, g := range t.clients.kafkaGroups {
		if g.consumer {
			result.ConsumerCommits = g.commits.Load()
		} else {
			result.ClassicCommits = g.commits.Load()
		}
	}
	if err != nil {
		return result, errors.Join(checker.Err(), err)
	}
	return result, checker.Finish()
}

// trial is a run whose cluster is up.
type trial struct {
	Options
	injector *injector
	clients  *clients
	census   census
	episodes int
}

func (t *trial) run(ctx context.Context) error {
	cluster := t.injector.cluster
	// Clients are given the spares' addresses from the start, so they outlive the first agents.
	for range spares {
		if _, err := cluster.NewAgent(); err != nil {
			return err
		}
	}
	var names []string
	for _, a := range cluster.Agents {
		names = append(names, a.Name)
	}
	if err := t.clients.start(ctx, min(t.Rate, maxRecords/t.Duration.Seconds())); err != nil {
		return err
	}
	plan := newPlanner(t.Seed, names, t.Replicas)
	for end := time.Now().Add(t.Duration); time.Now().Before(end); {
		e := plan.next()
		if e.fromHealth || t.episodes == 0 {
			if err := t.recover(ctx); err != nil {
				return err
			}
		}
		t.episodes++
		t.injector.log.Printf("episode %d", t.episodes)
		if err := t.injector.play(ctx, e); err != nil {
			return err
		}
		if t.clients.history.Err() != nil {
			return errors.New("the run ended at its first violation")
		}
		if err := t.census.take(ctx); err != nil {
			return err
		}
	}
	return t.audit(ctx)
}

// recover waits until the cluster has healed by itself, and takes writes.
func (t *trial) recover(ctx context.Context) error {
	start := time.Now()
	if err := t.injector.awaitHealth(ctx); err != nil {
		return err
	}
	if err := t.clients.awaitFlow(ctx); err != nil {
		return err
	}
	_, acked := t.clients.history.Counts()
	t.injector.log.Printf("healthy after %v, with %d acks", time.Since(start).Round(time.Millisecond), acked)
	return nil
}

// audit reads everything again: from the agents as they are, through blank ones, and with none
// once all that the faults left in the bucket has been collected.
func (t *trial) audit(ctx context.Context) error {
	cluster := t.injector.cluster
	for _, stage := range []func() error{
		func() error { return t.recover(ctx) },
		func() error { return t.clients.finish(ctx) },
		func() error { return t.clients.readAll(ctx, "a reader after the last fault") },
		cluster.Crashed,
		func() error { return cluster.ReplaceAll(ctx) },
		func() error { return t.clients.readAll(ctx, "a reader of blank agents") },
		func() error { return t.clients.readAllByKafka(ctx, "a Kafka reader of blank agents") },
		// With no worker or member left, an ack or a commit that was undone would stay so.
		func() error { return t.clients.awaitDrained(ctx) },
		func() error { return t.clients.checkKafkaCursors(ctx) },
		func() error { return t.clients.readDead(ctx) },
		func() error { return t.clients.archive(ctx) },
		func() error {
			_, err := cluster.AwaitCollection(ctx)
			return err
		},
		func() error { return t.census.take(ctx) },
		func() error { return t.clients.readBucket(ctx) },
		cluster.Crashed,
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}
