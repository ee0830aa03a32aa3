package client

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment/batch"
)

func refuse(err error) func(*siltv1.Chunk) {
	return func(c *siltv1.Chunk) { c.Data, c.Next, c.Error = nil, 0, apierr.ToProto(err) }
}

func flipBit(c *siltv1.Chunk) { c.Data[batch.HeaderBytes] ^= 1 }

// spoil fills the cluster, and breaks partition 0 from offset 30 to 60. It shares a stream with 3.
func (f *fakeCluster) spoil(how func(*siltv1.Chunk)) {
	f.fill(30)
	f.with(func() {
		f.onChunk = func(_ string, chunk *siltv1.Chunk) bool {
			if chunk.GetPartition() == 0 && chunk.GetNext() == 60 {
				how(chunk)
			}
			return false
		}
	})
}

func TestOtherPartitionsGoOnWhenOneFails(t *testing.T) {
	for _, test := range []struct {
		want error
		how  func(*siltv1.Chunk)
	}{
		{ErrDamaged, flipBit},
		{ErrDamaged, refuse(apierr.New(apierr.Damaged, "no such object"))},
		{ErrRemoved, refuse(apierr.Overtaken("t", 0, 30, 45))},
		{ErrUnavailable, refuse(errors.New("503"))},
	} {
		for _, options := range [][]ReadOption{{UntilEnd()}, nil} {
			withCluster(t, 4, func(t *testing.T, f *fakeCluster) {
				f.spoil(test.how)
				got := runs{}
				err := f.dial(DeliveryTimeout(time.Second)).Consume(t.Context(), "t", "g", func(_ context.Context, records []Record) error {
					got.add(t, records...)
					return nil
				}, options...)
				requireIs(t, err, test.want)
				requirePrints(t, got, "map[0:[[0 30]] 1:[[0 300]] 2:[[0 300]] 3:[[0 300]]]")
				requirePrints(t, f.cursors, "map[0:30 1:300 2:300 3:300]")
				if removed, ok := errors.AsType[*RemovedError](err); ok != (test.want == ErrRemoved) || ok && *removed != (RemovedError{0, 30, 45}) {
					t.Fatalf("%v names %+v", err, removed)
				}
			})
		}
	}
}

func TestFollowerThatIsToldOfAFailureKeepsFollowing(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, f *fakeCluster) {
		f.spoil(flipBit)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(30*time.Second, func() { f.fill(1) })
		var told []error
		got, err := readAll(ctx, t, f.dial(), OnFailure(func(err error) { told = append(told, err) }))
		requireIs(t, err, ErrDamaged)
		requirePrints(t, []any{got, len(told)}, "[map[0:[[0 30]] 1:[[0 310]]] 1]")

		_, err = readAll(t.Context(), t, f.dial(), Partitions(0), OnFailure(func(error) {}))
		requireIs(t, err, ErrDamaged)
	})
}

func TestFailureIsReportedWhenTheHandlerStopsEarly(t *testing.T) {
	withCluster(t, 2, func(t *testing.T, f *fakeCluster) {
		f.spoil(flipBit)
		time.AfterFunc(30*time.Second, func() { f.put(1, 1) })
		err := f.dial().Consume(t.Context(), "t", "g", func(_ context.Context, records []Record) error {
			if records[0].Offset == 300 {
				return StopAfter(1)
			}
			return nil
		}, OnFailure(func(error) {}))
		requireIs(t, err, ErrDamaged)
	})
}

func TestKeySelectsExactly(t *testing.T) {
	withCluster(t, 1, func(t *testing.T, f *fakeCluster) {
		c := f.dial()
		must(c.Append(t.Context(), "t", Record{Key: []byte("a")}, Record{}, Record{Key: []byte{}}, Record{Key: []byte("ab")}, Record{Key: []byte("a")}))
		for key, want := range map[string]string{"a": "[0 4]", "": "[2]", "b": "[]"} {
			var offsets []int64
			for record, err := range c.Read(t.Context(), "t", Key([]byte(key)), UntilEnd()) {
				requireIs(t, err, nil)
				offsets = append(offsets, record.Offset)
			}
			requirePrints(t, offsets, want)
		}
	})
}
