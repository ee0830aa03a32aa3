package read

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/bucket"
)

const (
	attempts     = 4
	firstBackoff = 50 * time.Millisecond

	// A GET may take this long, and a little more for each MiB, before it is tried afresh.
	getTimeout       = 15 * time.Second
	getTimeoutPerMiB = 2 * time.Second
)

// A pack's parts are its blocks, by number, and these.
const (
	indexPart      = -1
	checkpointPart = -2
)

// errMismatch marks an object that is sound but is not what the metadata says it is.
var errMismatch = errors.New("wrong object")

func codeOf(err error) apierr.Code {
	for _, damage := range []error{bucket.ErrNotFound, errMismatch, segment.ErrCorrupt, segment.ErrUnsupported, batch.ErrCorrupt, batch.ErrTooLarge} {
		if errors.Is(err, damage) {
			return apierr.Damaged
		}
	}
	return apierr.Unavailable
}

// request names the parts first to limit of a pack, which one GET can fetch.
type request struct {
	pack         segment.PackRef
	index        *segment.Index // Nil when the index is what is asked for.
	first, limit int
}

func indexRequest(pack segment.PackRef) request { return partRequest(pack, nil, indexPart) }

func partRequest(pack segment.PackRef, index *segment.Index, part int) request {
	return request{pack, index, part, part + 1}
}

func (q request) byteRange() (offset, size int64) {
	switch q.first {
	case indexPart:
		return q.pack.Size - q.pack.IndexBytes, q.pack.IndexBytes
	case checkpointPart:
		return q.index.CheckpointRange()
	}
	first, last := q.index.Blocks[q.first], q.index.Blocks[q.limit-1]
	return first.Offset, last.Offset + last.Size - first.Offset
}

// memory returns what the parts cost, in flight or cached, with the cache's own bookkeeping.
func (q request) memory() int64 {
	overhead := int64(512 + 128*(q.limit-q.first))
	if q.first == indexPart && q.pack.Check() == nil {
		return overhead + segment.IndexMemory(q.pack)
	} else if q.first == indexPart {
		return overhead
	}
	_, size := q.byteRange()
	return overhead + size
}

// loaded is the outcome of a request.
type loaded struct {
	index  *segment.Index
	data   []byte
	offset int64 // Of data in the pack.
	// The parts that could not be had. A bad block doesn't fail its neighbours.
	failed map[int]error
}

func (l *loaded) block(index *segment.Index, n int) []byte {
	return l.data[index.Blocks[n].Offset-l.offset:][:index.Blocks[n].Size]
}

func (l *loaded) open(index *segment.Index, n int) (segment.Content, error) {
	if err := l.failed[n]; err != nil {
		return segment.Content{}, err
	}
	return index.Blocks[n].Open(l.block(index, n))
}

func failure(q request, err error) loaded {
	l := loaded{failed: map[int]error{}}
	for part := q.first; part < q.limit; part++ {
		l.failed[part] = err
	}
	return l
}

// loader fetches and checks parts of packs.
type loader struct {
	store     bucket.Store
	clusterID string
}

func (ld loader) load(ctx context.Context, q request) loaded {
	if err := q.pack.Check(); err != nil {
		return failure(q, err)
	}
	offset, size := q.byteRange()
	l := loaded{data: make([]byte, size), offset: offset, failed: map[int]error{}}
	for attempt := 1; ; attempt++ {
		q = ld.try(ctx, q, &l)
		if len(l.failed) == 0 || attempt == attempts || !worthRetrying(l.failed[q.first]) || !sleep(ctx, firstBackoff<<(attempt-1)) {
			break
		}
	}
	if l.index != nil {
		l.data = nil
	}
	return l
}

// try makes one GET, and narrows q to what is still missing.
func (ld loader) try(ctx context.Context, q request, l *loaded) request {
	var getErr error
	if offset, size := q.byteRange(); size > 0 {
		ctx, cancel := context.WithTimeout(ctx, getTimeout+time.Duration(size>>20)*getTimeoutPerMiB)
		getErr = ld.store.ReadAt(ctx, q.pack.Name, l.data[offset-l.offset:][:size], offset)
		cancel()
	}
	clear(l.failed)
	first, limit := q.limit, q.first
	for part := q.first; part < q.limit; part++ {
		err := getErr
		if err == nil {
			err = ld.check(q, part, l)
		}
		if err != nil {
			l.failed[part] = err
			first, limit = min(first, part), part+1
		}
	}
	q.first, q.limit = first, limit
	return q
}

func (ld loader) check(q request, part int, l *loaded) error {
	switch part {
	case indexPart:
		index, err := segment.ParseIndex(q.pack, l.data)
		if err == nil && index.ClusterID != ld.clusterID {
			return fmt.Errorf("%w: cluster %s wrote it, and this is cluster %s", errMismatch, index.ClusterID, ld.clusterID)
		}
		l.index = index
		return err
	case checkpointPart:
		_, err := q.index.Checkpoint(l.data)
		return err
	}
	return q.index.Blocks[part].Check(l.block(q.index, part))
}

// worthRetrying includes failed checksums, since ranged GETs are not checked on the way.
func worthRetrying(err error) bool {
	return !errors.Is(err, bucket.ErrNotFound) && !errors.Is(err, bucket.ErrSetup) && !errors.Is(err, errMismatch)
}

func sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
