package measure

import (
	"context"
	"fmt"
	"time"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/natspeer"
)

// calibrationRecords keeps each trial of a mode to a few seconds.
const calibrationRecords = 150_000

// NATSSettings says how NATS is run and driven. Calibration fills in what is zero.
type NATSSettings struct {
	// Sync is the servers' sync_interval.
	Sync            string
	Publish, Replay string
	Streams         int
}

type natsSystem struct {
	*natspeer.Cluster
	harness  *Harness
	topic    *natspeer.Topic
	settings NATSSettings
}

func (h *Harness) withNATS(ctx context.Context, settings NATSSettings, work func(*natsSystem) error) error {
	return h.inFolder(func(dir string) (err error) {
		n := &natsSystem{harness: h, settings: settings}
		if n.Cluster, err = natspeer.Start(ctx, h.NATS, dir, settings.Sync); err != nil {
			return err
		}
		defer n.Close()
		if n.topic, err = n.CreateTopic(ctx, topic, settings.Streams); err != nil {
			return err
		}
		defer n.topic.Close()
		h.Table.note("NATS %s: file storage, 3 replicas, sync_interval=%s.", n.topic.ServerVersion(), settings.Sync)
		return work(n)
	})
}

// oneStream is for the measures in which NATS has no mode to choose.
func (h *Harness) oneStream() NATSSettings {
	return NATSSettings{Sync: h.NATSSettings.Sync, Replay: natspeer.ReplayModes[0], Streams: 1}
}

// calibration is the fastest that NATS was found to write, and to replay, on this machine.
type calibration struct {
	write, replay         NATSSettings
	writeRate, replayRate float64
}

// calibrate tries every mode that is not fixed, on one stream and on one for each server.
// It does so once for all measures.
func (h *Harness) calibrate(ctx context.Context, records int64) (calibration, error) {
	fixed := h.NATSSettings
	if h.NATS == "" || fixed.Publish != "" && fixed.Replay != "" && fixed.Streams != 0 {
		return calibration{write: fixed, replay: fixed}, nil
	}
	if h.calibration != nil {
		return *h.calibration, nil
	}
	var best calibration
	for _, streams := range choices(fixed.Streams, []int{1, 3}) {
		for _, publish := range choices(fixed.Publish, natspeer.PublishModes) {
			err := h.withNATS(ctx, NATSSettings{fixed.Sync, publish, "", streams}, func(n *natsSystem) error {
				return n.try(ctx, min(records, calibrationRecords), choices(fixed.Replay, natspeer.ReplayModes), &best)
			})
			if err != nil {
				return best, fmt.Errorf("calibrating NATS: %w", err)
			}
		}
	}
	best.write.Replay, best.replay.Publish = best.replay.Replay, best.write.Publish
	h.calibration = &best
	return best, nil
}

func choices[T comparable](fixed T, all []T) []T {
	if fixed != *new(T) {
		return []T{fixed}
	}
	return all
}

// try times a write and each way to replay it, and keeps in best what beats it.
func (n *natsSystem) try(ctx context.Context, records int64, replays []string, best *calibration) error {
	timed := func(mode string, work func() error, rate *float64, settings *NATSSettings) error {
		start := time.Now()
		if err := work(); err != nil {
			return err
		}
		got := float64(records) / time.Since(start).Seconds()
		n.harness.Log.Printf("calibrating NATS: %s, streams: %d: %s records/s", mode, n.settings.Streams, figure(got))
		if got > *rate {
			*rate, *settings = got, n.settings
		}
		return n.settle(ctx)
	}
	if err := timed("publish "+n.settings.Publish, func() error { return n.write(ctx, records) }, &best.writeRate, &best.write); err != nil {
		return err
	}
	for _, n.settings.Replay = range replays {
		tally := meter.NewTally(n.harness.Orders, records)
		if err := timed("replay "+n.settings.Replay, func() error { return n.readBack(ctx, tally) }, &best.replayRate, &best.replay); err != nil {
			return err
		}
	}
	return nil
}

func (n *natsSystem) write(ctx context.Context, records int64) error {
	return n.topic.Publish(ctx, n.settings.Publish, n.harness.Orders, records)
}

func (n *natsSystem) writeOne(ctx context.Context, value []byte) error {
	return n.topic.PublishOne(ctx, value)
}

func (n *natsSystem) settle(ctx context.Context) error { return n.topic.Settle(ctx) }

// chill leaves NATS warm: it replays from the same disks and processes that took the writes.
func (n *natsSystem) chill(context.Context) error { return nil }

func (n *natsSystem) readBack(ctx context.Context, tally *meter.Tally) error {
	if err := n.topic.Replay(ctx, n.settings.Replay, n.harness.Orders.Size(), tally); err != nil {
		return err
	}
	return tally.Complete()
}

func (n *natsSystem) pids() (own, services []int) {
	for _, server := range n.Servers {
		own = append(own, server.Pid())
	}
	return own, nil
}

func (n *natsSystem) profile(_ context.Context, _ string, work func() error) error { return work() }
