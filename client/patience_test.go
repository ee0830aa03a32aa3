package client

import (
	"errors"
	"testing"
	"time"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment/batch"
)

func TestBatchIsNotRepeatedOnceItsOwnerMayHaveForgottenIt(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, f *fakeCluster) {
		forgetAt := time.Now().Add(3 * time.Minute)
		f.with(func() {
			f.afterAppend = func(string, int32, batch.Batch) error {
				if time.Now().Before(forgetAt) {
					return apierr.New(apierr.Unavailable, "the answer was lost")
				}
				return nil
			}
		})
		time.AfterFunc(time.Until(forgetAt)-time.Second, func() { f.with(func() { clear(f.logs[0].producers) }) })
		_, err := f.dial(DeliveryTimeout(time.Hour)).Append(t.Context(), "t", Record{})
		if stored := len(f.stored(0)); stored != 1 {
			t.Fatalf("stored %d times; the error is %v", stored, err)
		}
		requireIs(t, err, ErrUnavailable, ErrOutcomeUnknown)
	})
}

func TestRefusedBatchWaitsOutTheWholeTimeout(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, f *fakeCluster) {
		roomAt := time.Now().Add(3 * time.Minute)
		f.with(func() {
			f.beforeAppend = func(string, int32, batch.Batch) error {
				if time.Now().Before(roomAt) {
					return apierr.New(apierr.Backpressure, "full")
				}
				return nil
			}
			// Doubt counts from the attempt that may have stored it.
			f.afterAppend = func(string, int32, batch.Batch) error {
				f.afterAppend = nil
				return apierr.New(apierr.Unavailable, "the answer was lost")
			}
		})
		requirePrints(t, must(f.dial(DeliveryTimeout(time.Hour)).Append(t.Context(), "t", Record{})), "[{0 0}]")
	})
}

func TestLongBackfillOutlivesBreaksThatAreFarApart(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, f *fakeCluster) {
		f.fill(120)
		served := 0
		f.with(func() {
			f.onChunk = func(_ string, chunk *siltv1.Chunk) bool {
				if chunk.GetPartition() == 0 {
					served++
					return served == 2 || served == 30
				}
				if served <= 30 { // Its records are in later packs.
					chunk.Data, chunk.Next = nil, 0
				}
				return false
			}
		})
		got := runs{}
		for records, err := range f.dial(Zone("zone-a"), DeliveryTimeout(5*time.Second)).ReadBatches(t.Context(), "t", UntilEnd()) {
			requireIs(t, err, nil)
			got.add(t, records...)
			time.Sleep(time.Second)
		}
		requirePrints(t, got, "map[0:[[0 1200]] 1:[[0 1200]]]")
	})
}

func TestBackfillGivesUpWhenEveryStreamBreaks(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, f *fakeCluster) {
		f.fill(9)
		f.with(func() { f.onChunk = func(_ string, chunk *siltv1.Chunk) bool { return chunk.GetNext() > 30 } })
		start := time.Now()
		got, err := readAll(t.Context(), t, f.dial(DeliveryTimeout(5*time.Second)), UntilEnd())
		if requireWithin(t, start, 6*time.Second); !errors.Is(err, ErrUnavailable) {
			t.Fatalf("read %v, and then %v", got, err)
		}
	})
}
