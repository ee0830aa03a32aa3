package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/read"
	"github.com/silt/silt/tiering/tree"
)

const (
	clusterID = "cluster"
	after     = time.Minute
)

var errInjected = errors.New("503 Slow Down")

// hook is called before and after each write to the bucket or etcd. Its error is the write's.
type hook func(step string) error

// request is one call to the bucket.
type request struct {
	verb, name   string
	offset, size int64
}

// world is one lane with one topic, and an archiver that does only what a test tells it to.
type world struct {
	*testing.T
	ctx     context.Context
	etcd    *kv.Memory
	objects *bucket.Memory
	// meta is the test's own, which no hook touches.
	meta    *metadata.Store
	a       *Archiver
	flusher *tiering.Flusher
	topicID string
	chance  *rand.Rand
	// log holds every record that was written and should be there, unless it is before the start.
	log map[int32][]segment.Row

	// skipped is how far the world's clock is ahead of the bubble's.
	skipped atomic.Int64

	mu       sync.Mutex
	tenures  []metadata.Tenure
	hook     hook
	requests []request
}

func inWorld(t *testing.T, settings metadata.TopicSettings, story func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, ctx: t.Context(), etcd: kv.NewMemory(), objects: bucket.NewMemory(), chance: rand.New(rand.NewPCG(1, 2)), log: map[int32][]segment.Row{}}
		w.meta = w.open(w.etcd)
		_, err := w.meta.CreateCluster(w.ctx, &storedpb.Cluster{Id: clusterID})
		w.must(err)
		w.claim("1")
		settings.Partitions = max(settings.Partitions, 1)
		topic, err := w.meta.CreateTopic(w.ctx, "orders", settings, []string{"1"})
		w.must(err)
		w.topicID = topic.GetId()
		w.a = New(Config{
			Meta: w.open(etcdLink{w.etcd, w}), Bucket: bucketLink{w.objects, w, "put"}, Lasting: bucketLink{w.objects, w, "put lasting"},
			Tenures: w.serving, Busy: func() bool { return false }, After: after, MemoryBytes: 8 << 20, StageBytes: 64 << 20,
			Now: w.now, Logger: slog.New(slog.DiscardHandler),
		})
		story(w)
	})
}

func (w *world) must(err error) {
	if w.Helper(); err != nil {
		w.Fatal(err)
	}
}

func (w *world) equal(what string, got, want any) {
	if w.Helper(); fmt.Sprint(got) != fmt.Sprint(want) {
		w.Fatalf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func (w *world) open(store kv.Store) *metadata.Store {
	meta, err := metadata.Open(w.ctx, store, metadata.Options{Logger: slog.New(slog.DiscardHandler)})
	w.must(err)
	w.Cleanup(meta.Close)
	return meta
}

// claim gives a lane a new epoch, under which the archiver and the flusher go on.
func (w *world) claim(id string) metadata.Tenure {
	from := metadata.Tenure{Lane: id, Epoch: w.view().Lanes[id].GetEpoch()}
	lane, err := w.meta.Claim(w.ctx, from, &storedpb.Agent{Incarnation: fmt.Sprint(from)})
	w.must(err)
	tenure := metadata.Tenure{Lane: id, Epoch: lane.GetEpoch()}
	w.flusher = &tiering.Flusher{Bucket: w.objects, Meta: w.meta, Tenure: tenure, Report: func(error) {}}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tenures = []metadata.Tenure{tenure}
	return tenure
}

func (w *world) serving() []metadata.Tenure {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tenures
}

func (w *world) view() *metadata.View {
	v, err := w.meta.Sync(w.ctx)
	w.must(err)
	return v
}

func (w *world) topic() *metadata.Topic { return w.view().Topics[w.topicID] }

func (w *world) key(p int32) segment.Partition { return segment.Partition{Topic: w.topicID, Index: p} }

// random returns records with keys out of so many, and values that don't compress.
func (w *world) random(n, keys, size int) (records []batch.Record) {
	for range n {
		value := make([]byte, size)
		for i := range value {
			value[i] = byte(w.chance.Uint32())
		}
		records = append(records, batch.Record{Key: fmt.Append(nil, "k", w.chance.IntN(keys)), Value: value, Timestamp: w.now().UnixMilli()})
	}
	return records
}

// flush writes one pack, with a batch for each of the first partitions that has records.
func (w *world) flush(partitions ...[]batch.Record) {
	var ranges []tiering.Range
	topic, now := w.topic(), w.now().UnixMilli()
	for i, records := range partitions {
		if len(records) == 0 {
			continue
		}
		p := int32(i)
		start, maxTime := topic.Flushed(p), now
		var builder batch.Builder
		for j, r := range records {
			builder.Add(r)
			r.Offset, maxTime = start+int64(j), max(maxTime, r.Timestamp)
			w.log[p] = append(w.log[p], segment.Row{Record: r, AppendTime: now})
		}
		b := builder.Build(nil, batch.None, batch.NoProducer)
		b.SetBaseOffset(start)
		ranges = append(ranges, tiering.Range{
			Partition: w.key(p), Start: start, End: b.EndOffset(),
			Batches: []segment.Stored{{Partition: w.key(p), AppendTime: now, MaxTime: maxTime, Batch: b}},
		})
	}
	w.must(w.flusher.Flush(w.ctx, ranges, []byte("checkpoint"), w.now()))
}

// skipTo leaves a gap in every partition.
func (w *world) skipTo(offset int64) {
	var ranges []tiering.Range
	topic := w.topic()
	for p := range topic.Partitions() {
		ranges = append(ranges, tiering.Range{Partition: w.key(p), Start: topic.Flushed(p), End: offset})
	}
	w.must(w.flusher.Flush(w.ctx, ranges, []byte("checkpoint"), w.now()))
}

// segment adds a segment to partition 0.
func (w *world) segment(records ...batch.Record) {
	w.Helper()
	w.flush(records)
	w.must(w.a.Archive(w.ctx, ""))
}

func (w *world) now() time.Time { return time.Now().Add(time.Duration(w.skipped.Load())) }

// pass lets time pass. Beyond the archiver's longest rest only the clock moves, which spares running a day's timers.
func (w *world) pass(d time.Duration) {
	slept := min(d, lastDamagedRest)
	w.skipped.Add(int64(d - slept))
	time.Sleep(slept)
}

// tick lets time pass, and the archiver then do what is due.
func (w *world) tick(d time.Duration) {
	w.pass(d)
	synctest.Wait()
	w.a.advance(w.ctx)
	w.a.rewriteDue(w.ctx)
}

func (w *world) trim(p int32, start int64) {
	_, err := w.meta.Trim(w.ctx, w.topicID, map[int32]int64{p: start})
	w.must(err)
}

func (w *world) segments(p int32) (refs []segment.SegmentRef) {
	for ref, err := range tree.New(w.objects, clusterID).Walk(w.ctx, w.key(p), w.topic().Tree(p), 0) {
		w.must(err)
		refs = append(refs, ref)
	}
	return refs
}

func (w *world) rows(p int32) (rows []segment.Row) {
	w.Helper()
	reader, topic := read.New(w.objects, clusterID, 0), w.topic()
	defer reader.Close()
	for row, err := range reader.Rows(w.ctx, w.key(p), topic.Extents(p, topic.Start(p)), topic.Start(p), topic.Flushed(p)) {
		w.must(err)
		rows = append(rows, row)
	}
	return rows
}

// forget takes records out of what the log should hold.
func (w *world) forget(gone func(p int32, row segment.Row) bool) {
	for p, rows := range w.log {
		w.log[p] = slices.DeleteFunc(slices.Clone(rows), func(row segment.Row) bool { return gone(p, row) })
	}
}

// check deletes the garbage, and then requires every record to be there. It returns the objects that nothing names.
func (w *world) check() (orphans []string) {
	w.Helper()
	w.collect()
	v, trees := w.view(), tree.New(w.objects, clusterID)
	live := map[string]bool{}
	for name := range v.Packs {
		live[name] = true
	}
	for p := int32(0); v.Topics[w.topicID] != nil && p < v.Topics[w.topicID].Partitions(); p++ {
		topic := v.Topics[w.topicID]
		for name, err := range trees.Objects(w.ctx, w.key(p), topic.Tree(p)) {
			w.must(err)
			live[name] = true
		}
		want := slices.DeleteFunc(slices.Clone(w.log[p]), func(row segment.Row) bool { return row.Offset < topic.Start(p) })
		w.equal(fmt.Sprint("the records of partition ", p), summaries(w.rows(p)), summaries(want))
	}
	for _, name := range w.names("") {
		if !live[name] {
			orphans = append(orphans, name)
		}
		delete(live, name)
	}
	w.equal("missing objects", slices.Collect(maps.Keys(live)), []string{})
	return orphans
}

// verify is check with no orphans allowed.
func (w *world) verify() {
	w.Helper()
	w.equal("orphans", w.check(), []string{})
}

func summaries(rows []segment.Row) (lines []string) {
	for _, r := range rows {
		lines = append(lines, fmt.Sprint(r.Offset, r.Timestamp, r.AppendTime, r.Key == nil, r.Value == nil, hashKey(r.Key), hashKey(r.Value)))
	}
	return lines
}

func (w *world) collect() {
	pairs, _, err := w.etcd.List(w.ctx, "garbage/")
	w.must(err)
	for _, pair := range pairs {
		garbage := &storedpb.Garbage{}
		w.must(storedpb.Unseal(pair.Value, garbage))
		for _, archive := range garbage.GetArchives() {
			t, err := segment.UnmarshalTree(archive.GetTree())
			w.must(err)
			for name, err := range tree.New(w.objects, clusterID).Objects(w.ctx, w.key(archive.GetPartition()), t) {
				w.must(err)
				garbage.Objects = append(garbage.Objects, name)
			}
		}
		w.must(w.objects.Delete(w.ctx, garbage.GetObjects()...))
		_, _, err = w.etcd.Txn(w.ctx, nil, []kv.Op{{Action: kv.Delete, Key: pair.Key}})
		w.must(err)
	}
}

func (w *world) names(prefix string) (names []string) {
	for object, err := range w.objects.List(w.ctx, prefix) {
		w.must(err)
		names = append(names, object.Name)
	}
	return names
}

func (w *world) setHook(h hook) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hook = h
}

// onceAt does something when the archiver next gets to a step.
func (w *world) onceAt(step string, do func()) {
	w.setHook(func(at string) error {
		if at == step {
			w.setHook(nil)
			do()
		}
		return nil
	})
}

func (w *world) write(step string, do func() error) error {
	call := func(step string) error {
		w.mu.Lock()
		h := w.hook
		w.mu.Unlock()
		if h == nil {
			return nil
		}
		return h(step)
	}
	if err := call("before " + step); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return call("after " + step)
}

// took returns the archiver's requests since the last call whose verb and name have these prefixes.
func (w *world) took(verb, name string) []request {
	w.mu.Lock()
	defer w.mu.Unlock()
	requests := w.requests
	w.requests = nil
	return slices.DeleteFunc(requests, func(r request) bool { return !strings.HasPrefix(r.verb, verb) || !strings.HasPrefix(r.name, name) })
}

type etcdLink struct {
	kv.Store
	w *world
}

func (l etcdLink) Txn(ctx context.Context, conditions []kv.Condition, ops []kv.Op) (ok bool, revision int64, err error) {
	err = l.w.write("commit", func() (err error) {
		ok, revision, err = l.Store.Txn(ctx, conditions, ops)
		return err
	})
	return ok, revision, err
}

type bucketLink struct {
	bucket.Store
	w   *world
	put string
}

func (l bucketLink) note(r request) {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	l.w.requests = append(l.w.requests, r)
}

func (l bucketLink) Put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	l.note(request{l.put, name, 0, size})
	return l.w.write("upload", func() error { return l.Store.Put(ctx, name, body, size) })
}

func (l bucketLink) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	l.note(request{"get", name, offset, int64(len(p))})
	return l.Store.ReadAt(ctx, name, p, offset)
}

func (l bucketLink) Get(ctx context.Context, name string, maxBytes int64) ([]byte, error) {
	l.note(request{"get", name, 0, maxBytes})
	return l.Store.Get(ctx, name, maxBytes)
}
