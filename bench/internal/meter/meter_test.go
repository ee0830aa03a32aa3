package meter

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/bench/orders"
)

func TestQuantilesAreWithinOnePercentAndNeverLow(t *testing.T) {
	var h Histogram
	if got := h.Quantile(0.5); got != 0 {
		t.Errorf("the median of nothing is %v", got)
	}
	for i := range 10_000 {
		h.Add(time.Duration(i+1) * time.Microsecond)
	}
	for q, want := range map[float64]time.Duration{0: time.Microsecond, 0.5: 5 * time.Millisecond, 0.99: 9900 * time.Microsecond, 1: 10 * time.Millisecond} {
		if got := h.Quantile(q); got < want || got > want+want/100 {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
	h.Add(-1)
	h.Add(math.MaxInt64)
	if h.Quantile(0) != 0 || h.Quantile(1) != math.MaxInt64 {
		t.Errorf("the extremes are %v and %v", h.Quantile(0), h.Quantile(1))
	}
}

func TestTallyWantsEachOrderOnce(t *testing.T) {
	g, err := orders.New(1, 256)
	if err != nil {
		t.Fatal(err)
	}
	tally := NewTally(g, 65)
	for i := range int64(64) {
		if err := tally.Add(g.Order(i)); err != nil {
			t.Fatal(err)
		}
	}
	for name, value := range map[string][]byte{"a repeat": g.Order(3), "an extra order": g.Order(65), "a cut order": g.Order(64)[1:]} {
		if tally.Add(value) == nil {
			t.Errorf("%s passed", name)
		}
	}
	if tally.Complete() == nil {
		t.Error("complete without the last order")
	}
	if err := errors.Join(tally.Add(g.Order(64)), tally.Complete()); err != nil {
		t.Error(err)
	}
}

func TestGapsCountASilenceThatStillLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, start := NewGaps(2), time.Now()
		time.Sleep(3 * time.Second)
		g.Event(0)
		time.Sleep(time.Second)
		if got, want := g.Longest(), []time.Duration{3 * time.Second, 4 * time.Second}; !slices.Equal(got, want) || g.AllSince(start) {
			t.Errorf("got %v and %v, want %v and false", got, g.AllSince(start), want)
		}
		if g.Event(1); !g.AllSince(start) {
			t.Error("both streams had an event")
		}
	})
}

func TestPaceKeepsItsScheduleThroughAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 450*time.Millisecond)
		defer cancel()
		var late []int64
		for i, due := range Pace(ctx, 10) {
			late = append(late, time.Since(due).Milliseconds())
			if i == 1 {
				time.Sleep(250 * time.Millisecond)
			}
		}
		if want := []int64{0, 0, 150, 50, 0}; !slices.Equal(late, want) {
			t.Errorf("late by %v ms, want %v", late, want)
		}
	})
}

func TestAwaitGivesTheLastComplaint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("not yet")
		if err := Await(t.Context(), time.Second, "it", func(context.Context) error { return cause }); !errors.Is(err, cause) {
			t.Errorf("got %v", err)
		}
	})
}

func TestCPUTimeIsFoundPastAnOddName(t *testing.T) {
	got, err := parseCPU([]byte("42 (a) b) S 1 42 42 0 -1 4194560 900 0 3 0 120 30 7 7 20 0 9 0"))
	if err != nil || got != 1500*time.Millisecond {
		t.Errorf("got %v, %v; want 1.5s", got, err)
	}
	if _, err := parseCPU([]byte("42 (a) S 1")); err == nil {
		t.Error("a short line passed")
	}
}
