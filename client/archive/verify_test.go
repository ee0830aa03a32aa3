package archive

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/silt/silt/client"
	"github.com/silt/silt/tiering/bucket"
)

func (w *world) damagedPartitions(b *Bucket) map[int32]bool {
	damaged := map[int32]bool{}
	for check, err := range b.Verify(w.Context(), w.topic) {
		if ok(w.T, err); errors.Is(check.Err, client.ErrDamaged) {
			damaged[check.Partition] = true
		}
	}
	return damaged
}

func testVerifyTrustsNoCache(t *testing.T, w *world) {
	w.write(10)
	ok(t, w.FlushCluster(t.Context()))
	w.snapshot()
	var spoilt atomic.Bool
	b := w.openHindered(t, func(_ context.Context, name string) error {
		if spoilt.Load() && strings.HasPrefix(name, "packs/") {
			return bucket.ErrTruncated
		}
		return nil
	})
	requirePrints(t, w.damagedPartitions(b), "map[]")
	spoilt.Store(true)
	requirePrints(t, w.damagedPartitions(b), "map[0:true 1:true]")
}

// Silt reads by the size that was committed, and every other Parquet reader from the object's end.
func testVerifyFindsBytesAfterASegment(t *testing.T, w *world) {
	w.archive(10)
	b := w.open()
	path := w.files(b, client.Partitions(1))[0].URL
	ok(t, os.WriteFile(path, append(must(os.ReadFile(path)), '\n'), 0o600))
	requirePrints(t, w.damagedPartitions(b), "map[1:true]")
}
