package tiering

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/tiering/bucket"
)

const (
	markerName     = "cluster.marker"
	maxMarkerBytes = 4 << 10
)

// ErrWrongBucket means that the bucket answered, and is not the cluster's.
var ErrWrongBucket = errors.New("wrong bucket")

// ReadMarker returns the id of the cluster that a bucket belongs to, or "" if it has none.
func ReadMarker(ctx context.Context, store bucket.Store) (string, error) {
	data, err := store.Get(ctx, markerName, maxMarkerBytes)
	if errors.Is(err, bucket.ErrNotFound) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	marker := &storedpb.Marker{}
	if err := storedpb.Unseal(data, marker); err != nil {
		return "", fmt.Errorf("%w: %s can't be read: %w", ErrWrongBucket, store.URL(markerName), err)
	}
	return marker.GetClusterId(), nil
}

// WriteMarker ties a bucket to a cluster.
func WriteMarker(ctx context.Context, store bucket.Store, clusterID string) error {
	data, err := storedpb.Seal(&storedpb.Marker{ClusterId: clusterID})
	if err != nil {
		return err
	}
	return store.Put(ctx, markerName, bytes.NewReader(data), int64(len(data)))
}

// Marked is a bucket that takes no object until its marker has been seen to be the cluster's. An
// agent can thus start while the bucket is down, and still never flush to the wrong one.
type Marked struct {
	bucket.Store
	Cluster *storedpb.Cluster

	checked atomic.Bool
}

// Check reads the marker, unless it has been found right before.
func (m *Marked) Check(ctx context.Context) error {
	if m.checked.Load() {
		return nil
	}
	id, err := ReadMarker(ctx, m.Store)
	switch {
	case err != nil:
		return err
	case id == "":
		return fmt.Errorf("%w: %s has no marker of cluster %s, which keeps its data in %s; give every agent the same --bucket",
			ErrWrongBucket, m.URL(""), m.Cluster.GetId(), m.Cluster.GetBucket())
	case id != m.Cluster.GetId():
		return fmt.Errorf("%w: %s belongs to cluster %s, but etcd holds cluster %s; check --bucket and --etcd",
			ErrWrongBucket, m.URL(""), id, m.Cluster.GetId())
	}
	m.checked.Store(true)
	return nil
}

// Put stores an object once Check has passed.
func (m *Marked) Put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	if err := m.Check(ctx); err != nil {
		return err
	}
	return m.Store.Put(ctx, name, body, size)
}
