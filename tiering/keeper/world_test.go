package keeper

import (
	"context"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/archive"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/read"
	"github.com/silt/silt/tiering/snapshot"
	"github.com/silt/silt/tiering/tree"
)

const (
	grace = 5 * time.Minute
	// settled is long enough for a change to be in a snapshot, collected and searched for orphans.
	settled = 2*grace + 3*time.Minute
)

var quiet = slog.New(slog.DiscardHandler)

// world is one lane and a topic of one partition. Its keepers run by themselves; its archiver does what a test says.
type world struct {
	*testing.T
	ctx      context.Context
	etcd     *kv.Memory
	objects  *bucket.Memory
	meta     *metadata.Store
	flusher  *tiering.Flusher
	archiver *archive.Archiver
	// uploads is the flusher's and the archiver's way to the bucket.
	uploads *link
	topicID string
	values  []string
	a       *agent
}

// agent is a running keeper.
type agent struct {
	*Keeper
	*link
	life         context.Context
	registration *metadata.Registration
	stop         func()
}

func inWorld(t *testing.T, story func(*world)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, ctx: t.Context(), etcd: kv.NewMemory(), objects: bucket.NewMemory()}
		w.meta, w.uploads = w.open(), &link{Store: w.objects}
		_, err := w.meta.CreateCluster(w.ctx, &storedpb.Cluster{Id: "cluster", Replicas: 1})
		w.must(err)
		w.must(tiering.WriteMarker(w.ctx, w.objects, "cluster"))
		w.claim()
		w.topicID = w.create("orders")
		w.a = w.start("a")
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
		w.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (w *world) pass(d time.Duration) {
	w.must(await.Sleep(w.ctx, d))
	synctest.Wait()
}

func (w *world) open() *metadata.Store {
	meta, err := metadata.Open(w.ctx, w.etcd, metadata.Options{Logger: quiet})
	w.must(err)
	w.Cleanup(meta.Close)
	return meta
}

func (w *world) view() *metadata.View {
	v, err := w.meta.Sync(w.ctx)
	w.must(err)
	return v
}

func (w *world) state() *metadata.State {
	state, err := w.meta.ReadState(w.ctx)
	w.must(err)
	return state
}

func (w *world) start(name string) *agent {
	meta, self := w.open(), &storedpb.Agent{DiskId: name, Name: name, Incarnation: name}
	life, end := context.WithCancelCause(meta.Life())
	registration, err := meta.Register(w.ctx, self)
	w.must(err)
	a := &agent{link: &link{Store: w.objects}, life: life, registration: registration}
	a.Keeper = New(Config{Meta: meta, Bucket: a.link, Self: self, Grace: grace, Fail: end, Now: time.Now, Logger: quiet})
	var running sync.WaitGroup
	running.Go(func() { a.Run(life) })
	a.stop = sync.OnceFunc(func() {
		end(nil)
		running.Wait()
		registration.Close(w.ctx)
		meta.Close()
	})
	w.Cleanup(a.stop)
	synctest.Wait()
	return a
}

// claim gives the lane a new epoch, under which a new flusher and archiver go on.
func (w *world) claim() {
	from := metadata.Tenure{Lane: "1", Epoch: w.view().Lanes["1"].GetEpoch()}
	lane, err := w.meta.Claim(w.ctx, from, &storedpb.Agent{Incarnation: fmt.Sprint(from)})
	w.must(err)
	tenure := metadata.Tenure{Lane: "1", Epoch: lane.GetEpoch()}
	w.flusher = &tiering.Flusher{Bucket: w.uploads, Meta: w.meta, Tenure: tenure, Report: func(error) {}}
	w.archiver = archive.New(archive.Config{
		Meta: w.meta, Bucket: w.uploads, Lasting: w.uploads, Tenures: func() []metadata.Tenure { return []metadata.Tenure{tenure} },
		Busy: func() bool { return false }, After: time.Minute, MemoryBytes: 8 << 20, StageBytes: 64 << 20, Now: time.Now, Logger: quiet,
	})
}

func (w *world) create(name string) string {
	topic, err := w.meta.CreateTopic(w.ctx, name, metadata.TopicSettings{Partitions: 1}, []string{"1"})
	w.must(err)
	return topic.GetId()
}

// flushTo writes a pack with one record, whose key is its value.
func (w *world) flushTo(flusher *tiering.Flusher, topicID, value string) error {
	p, now := segment.Partition{Topic: topicID}, time.Now().UnixMilli()
	var builder batch.Builder
	builder.Add(batch.Record{Key: []byte(value), Value: []byte(value), Timestamp: now})
	b := builder.Build(nil, batch.None, batch.NoProducer)
	b.SetBaseOffset(w.view().Topics[topicID].Flushed(0))
	return flusher.Flush(w.ctx, []tiering.Range{{
		Partition: p, Start: b.BaseOffset(), End: b.EndOffset(), Batches: []segment.Stored{{Partition: p, AppendTime: now, MaxTime: now, Batch: b}},
	}}, nil, time.Now())
}

func (w *world) flush() {
	w.Helper()
	w.values = append(w.values, fmt.Sprint("value ", len(w.values)))
	w.must(w.flushTo(w.flusher, w.topicID, w.values[len(w.values)-1]))
}

// archive turns the packs into segments, and then into garbage.
func (w *world) archive() {
	w.Helper()
	w.must(w.archiver.Archive(w.ctx, ""))
	w.must(w.archiver.Sweep(w.ctx))
}

// segments adds so many segments, which from 13 on takes a manifest.
func (w *world) segments(n int) {
	for range n {
		w.flush()
		w.archive()
	}
}

func (w *world) names(prefixes ...string) (names []string) {
	for _, prefix := range prefixes {
		for object, err := range w.objects.List(w.ctx, prefix) {
			w.must(err)
			names = append(names, object.Name)
		}
	}
	slices.Sort(names)
	return names
}

// data lists the packs, segments and manifests in the bucket.
func (w *world) data() []string { return w.names(tiering.PacksPrefix, segmentsPrefix, manifestsPrefix) }

// named lists those that a view refers to.
func (w *world) named(v *metadata.View) (names []string) {
	w.Helper()
	for name := range v.Packs {
		names = append(names, name)
	}
	trees := tree.New(w.objects, v.Cluster.GetId(), v.Cluster.GetAncestors()...)
	for id, topic := range v.Topics {
		for name, err := range trees.Objects(w.ctx, segment.Partition{Topic: id}, topic.Tree(0)) {
			w.must(err)
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// missing returns those of the names that the bucket lacks.
func (w *world) missing(names []string) []string {
	all := w.names("")
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(all, name) })
}

func (w *world) snapshots() []snapshot.Name {
	names, err := snapshot.List(w.ctx, w.objects)
	w.must(err)
	return names
}

// requireWhole fails if any snapshot in the bucket names an object that is gone.
func (w *world) requireWhole() {
	w.Helper()
	for _, name := range w.snapshots() {
		s, err := snapshot.Read(w.ctx, w.objects, name)
		w.must(err)
		w.equal("missing from "+name.String(), w.missing(w.named(s.View)), "[]")
	}
}

// requireTidy fails unless the bucket has every record, one snapshot, and no more than the log needs and some strays.
func (w *world) requireTidy(strays ...string) {
	w.Helper()
	v := w.view()
	w.equal("objects", w.data(), slices.Sorted(slices.Values(append(w.named(v), strays...))))
	w.equal("snapshots, their entries and garbage", []int{len(w.snapshots()), len(v.Keeper.GetKept()), len(w.state().Garbage)}, []int{1, 1, 0})
	w.requireWhole()
	topic, reader := v.Topics[w.topicID], read.New(w.objects, v.Cluster.GetId(), 0, v.Cluster.GetAncestors()...)
	defer reader.Close()
	var values []string
	for row, err := range reader.Rows(w.ctx, segment.Partition{Topic: w.topicID}, topic.Extents(0, 0), 0, topic.Flushed(0)) {
		w.must(err)
		values = append(values, string(row.Value))
	}
	w.equal("records", values, w.values)
}

func (w *world) put(name, data string) {
	w.must(w.objects.Put(w.ctx, name, strings.NewReader(data), int64(len(data))))
}

func (w *world) get(name string) string {
	data, err := w.objects.Get(w.ctx, name, 1<<20)
	w.must(err)
	return string(data)
}

// link notes the requests to a bucket, and calls hooks around each. A hook's error is the request's.
type link struct {
	bucket.Store
	mu       sync.Mutex
	requests []string
	before   func(request string) error
	after    func(request string) error
}

func (l *link) hook(before, after func(request string) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.before, l.after = before, after
}

// took returns the requests since the last call that begin with a prefix.
func (l *link) took(prefix string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	requests := l.requests
	l.requests = nil
	return slices.DeleteFunc(requests, func(r string) bool { return !strings.HasPrefix(r, prefix) })
}

func (l *link) do(request string, call func() error) (err error) {
	l.mu.Lock()
	l.requests = append(l.requests, request)
	before, after := l.before, l.after
	l.mu.Unlock()
	if before != nil {
		err = before(request)
	}
	if err == nil {
		err = call()
	}
	if err == nil && after != nil {
		err = after(request)
	}
	return err
}

// pauseAt returns a hook that holds up the first request with a prefix, and what lets that go on.
func (w *world) pauseAt(prefix string) (hook func(string) error, resume func()) {
	gate, first := make(chan struct{}), make(chan struct{}, 1)
	first <- struct{}{}
	resume = sync.OnceFunc(func() { close(gate) })
	w.Cleanup(resume)
	return func(request string) error {
		if strings.HasPrefix(request, prefix) {
			select {
			case <-first:
				<-gate
			default:
			}
		}
		return nil
	}, resume
}

// Put and Delete take effect even once their caller has given up, as a request on its way does.
func (l *link) Put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	return l.do("put "+name, func() error { return l.Store.Put(context.WithoutCancel(ctx), name, body, size) })
}

func (l *link) Delete(ctx context.Context, names ...string) error {
	return l.do("delete "+strings.Join(names, " "), func() error { return l.Store.Delete(context.WithoutCancel(ctx), names...) })
}

func (l *link) ReadAt(ctx context.Context, name string, p []byte, offset int64) error {
	return l.do("get "+name, func() error { return l.Store.ReadAt(ctx, name, p, offset) })
}

func (l *link) Get(ctx context.Context, name string, maxBytes int64) (data []byte, err error) {
	err = l.do("get "+name, func() (err error) {
		data, err = l.Store.Get(ctx, name, maxBytes)
		return err
	})
	return data, err
}

func (l *link) List(ctx context.Context, prefix string) iter.Seq2[bucket.Object, error] {
	if err := l.do("list "+prefix, func() error { return nil }); err != nil {
		return func(yield func(bucket.Object, error) bool) { yield(bucket.Object{}, err) }
	}
	return l.Store.List(ctx, prefix)
}
