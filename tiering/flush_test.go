package tiering

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/read"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// gated is a bucket whose uploads first pass a test's hook.
type gated struct {
	bucket.Store
	before func() error
}

func (g *gated) Put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	if err := g.before(); err != nil {
		return err
	}
	return g.Store.Put(ctx, name, body, size)
}

// newFlusher returns a flusher for the only partition of a cluster, and a range with one record and a gap.
func newFlusher(t *testing.T, store bucket.Store) (*Flusher, Range) {
	meta, err := metadata.Open(t.Context(), kv.NewMemory(), metadata.Options{Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	t.Cleanup(meta.Close)
	_, err = meta.CreateCluster(t.Context(), &storedpb.Cluster{Id: "cluster"})
	check(t, err)
	_, err = meta.Claim(t.Context(), metadata.Tenure{Lane: "1"}, &storedpb.Agent{Incarnation: "a"})
	check(t, err)
	topic, err := meta.CreateTopic(t.Context(), "orders", metadata.TopicSettings{Partitions: 1}, []string{"1"})
	check(t, err)
	var b batch.Builder
	b.Add(batch.Record{Value: []byte("hello"), Timestamp: 42})
	key := segment.Partition{Topic: topic.GetId()}
	return &Flusher{Bucket: store, Meta: meta, Tenure: metadata.Tenure{Lane: "1", Epoch: 1}, Report: func(error) {}},
		Range{Partition: key, End: 10, Batches: []segment.Stored{{Partition: key, MaxTime: 42, Batch: b.Build(nil, batch.None, batch.NoProducer)}}}
}

func TestAFlushCommitsOnlyWhatWasUploaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &gated{Store: bucket.NewMemory()}
		f, r := newFlusher(t, store)
		var reports []error
		f.Report = func(err error) { reports = append(reports, err) }
		store.before = func() error {
			if flushed := f.Meta.View().TopicNamed("orders").Flushed(0); flushed != 0 {
				t.Errorf("flushed up to %d before the upload", flushed)
			}
			if len(reports) < 2 {
				return errors.New("down")
			}
			return nil
		}
		check(t, f.Flush(t.Context(), []Range{r}, []byte("state"), time.Now()))

		v, cold := f.Meta.View(), read.New(store, "cluster", 16<<20)
		defer cold.Close()
		extents := v.TopicNamed("orders").Extents(0, 0)
		result := cold.Read(t.Context(), []read.Want{{Partition: r.Partition, Extents: extents}}, 1<<20)[0]
		check(t, result.Err)
		records, err := batch.Decode(result.Batches[0], nil)
		check(t, err)
		checkpoint, err := cold.Checkpoint(t.Context(), metadata.PackRef(v.Lanes["1"].GetCheckpoint()))
		check(t, err)
		got := fmt.Sprintf("%v %d %d %s %s", reports, extents[0].End, extents[0].MaxTime, records[0].Value, checkpoint)
		if want := "[down down <nil>] 10 42 hello state"; got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestAnOwnerDeposedDuringItsUploadCommitsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &gated{Store: bucket.NewMemory()}
		f, r := newFlusher(t, store)
		store.before = func() error {
			_, err := f.Meta.Claim(t.Context(), f.Tenure, &storedpb.Agent{Incarnation: "b"})
			return err
		}
		err := f.Flush(t.Context(), []Range{r}, nil, time.Now())
		if flushed := f.Meta.View().TopicNamed("orders").Flushed(0); !errors.Is(err, metadata.ErrDeposed) || flushed != 0 {
			t.Fatalf("got %v, and flushed up to %d", err, flushed)
		}
	})
}

func TestOnlyTheClustersBucketTakesObjects(t *testing.T) {
	for want, prepare := range map[string]func(bucket.Store) error{
		"":                         func(s bucket.Store) error { return WriteMarker(t.Context(), s, "ours") },
		"belongs to cluster other": func(s bucket.Store) error { return WriteMarker(t.Context(), s, "other") },
		"has no marker":            func(bucket.Store) error { return nil },
		"can't be read":            func(s bucket.Store) error { return s.Put(t.Context(), markerName, strings.NewReader("garbage!"), 8) },
	} {
		store := &Marked{Store: bucket.NewMemory(), Cluster: &storedpb.Cluster{Id: "ours"}}
		check(t, prepare(store.Store))
		err := store.Put(t.Context(), "object", strings.NewReader("x"), 1)
		_, missing := store.Get(t.Context(), "object", 1)
		if want == "" {
			check(t, errors.Join(err, missing))
		} else if !errors.Is(err, ErrWrongBucket) || !strings.Contains(err.Error(), want) || !errors.Is(missing, bucket.ErrNotFound) {
			t.Errorf("got %v and then %v, want %q and no object", err, missing, want)
		}
	}
}
