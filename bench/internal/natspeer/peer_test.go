//go:build integration

package natspeer

import (
	"errors"
	"testing"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/bench/orders"
)

func TestEveryModeStoresAndReplaysEachOrderOnce(t *testing.T) {
	ctx := t.Context()
	program, err := rig.FindNATS(ctx)
	if err != nil {
		t.Fatal(err)
	}
	cluster, err := Start(ctx, program, t.TempDir(), "always")
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	g, err := orders.New(1, orders.DefaultSize)
	if err != nil {
		t.Fatal(err)
	}
	const n = 2*requestMessages + 2*atomicBatchMessages + 3 // Each stream ends on a short batch.
	for _, publish := range PublishModes {
		topic, err := cluster.CreateTopic(ctx, publish, 2)
		if err != nil {
			t.Fatal(err)
		}
		defer topic.Close()
		if err := errors.Join(topic.Publish(ctx, publish, g, n), topic.Settle(ctx)); err != nil {
			t.Fatal(err)
		}
		for _, replay := range ReplayModes {
			tally := meter.NewTally(g, n)
			if err := errors.Join(topic.Replay(ctx, replay, g.Size(), tally), tally.Complete()); err != nil {
				t.Errorf("%s, then %s: %v", publish, replay, err)
			}
		}
	}
}
