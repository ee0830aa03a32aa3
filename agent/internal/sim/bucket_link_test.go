package sim

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"slices"

	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/tree"
)

var errSlowDown = errors.New("503 Slow Down")

// meddler sees an agent's requests to the bucket: a GET with its answer, which it may change, and
// the others before they are sent. Its error is the request's.
type meddler func(verb, name string, answer []byte) error

func (c *cluster) meddle(m meddler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.meddler = m
}

// bucketLink is one process's connection to the bucket.
type bucketLink struct {
	*bucket.Memory
	p *process
}

func (l bucketLink) meddled(verb, name string, answer []byte) error {
	l.p.c.mu.Lock()
	m := l.p.c.meddler
	l.p.c.mu.Unlock()
	if m == nil {
		return nil
	}
	return m(verb, name, answer)
}

func (l bucketLink) Put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	err := l.meddled("PUT", name, nil)
	if l.p.has(bucketRefuses) {
		err = errSlowDown
	}
	if err != nil {
		return errors.New("put " + l.URL(name) + ": " + err.Error())
	}
	// An upload may land after the caller has reused the body.
	sent, err := io.ReadAll(io.NewSectionReader(body, 0, size))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, bucketTimeout)
	defer cancel()
	err = l.p.write(ctx, "an upload", bucketDown, bucketFlaky, func() error { return l.Memory.Put(l.p.c.life, name, bytes.NewReader(sent), size) })
	if err == nil && l.p.has(bucketHangs) {
		<-ctx.Done()
		return ctx.Err()
	}
	return err
}

func (l bucketLink) Delete(ctx context.Context, names ...string) error {
	names = slices.Clone(names)
	ctx, cancel := context.WithTimeout(ctx, bucketTimeout)
	defer cancel()
	return l.p.write(ctx, "a deletion", bucketDown, bucketFlaky, func() error { return l.Memory.Delete(l.p.c.life, names...) })
}

func (l bucketLink) read(ctx context.Context, do func() error) error {
	ctx, cancel := context.WithTimeout(ctx, bucketTimeout)
	defer cancel()
	return l.p.call(ctx, bucketDown, do)
}

func (l bucketLink) ReadAt(ctx context.Context, name string, p []byte, off int64) error {
	if err := l.read(ctx, func() error { return l.Memory.ReadAt(l.p.life, name, p, off) }); err != nil {
		return err
	}
	return l.meddled("GET", name, p)
}

func (l bucketLink) Get(ctx context.Context, name string, maxBytes int64) (data []byte, err error) {
	err = l.read(ctx, func() (err error) {
		data, err = l.Memory.Get(l.p.life, name, maxBytes)
		return err
	})
	if err != nil {
		return nil, err
	}
	return data, l.meddled("GET", name, data)
}

// List answers with what the bucket held while the request was under way.
func (l bucketLink) List(ctx context.Context, prefix string) iter.Seq2[bucket.Object, error] {
	return func(yield func(bucket.Object, error) bool) {
		var objects []bucket.Object
		err := errors.Join(l.meddled("LIST", prefix, nil), l.read(ctx, func() error {
			objects = l.p.c.objects(prefix)
			return nil
		}))
		if err != nil {
			yield(bucket.Object{}, err)
			return
		}
		for _, object := range objects {
			if !yield(object, nil) {
				return
			}
		}
	}
}

func (c *cluster) objects(prefix string) (objects []bucket.Object) {
	for object, err := range c.bucket.List(c.life, prefix) {
		if err == nil { // otherwise the test is over
			objects = append(objects, object)
		}
	}
	return objects
}

// referenced returns the objects that etcd names, directly or through manifests.
func (c *cluster) referenced() map[string]bool {
	c.t.Helper()
	v, err := c.meta.Sync(c.life)
	c.must(err)
	names := map[string]bool{}
	for name := range v.Packs {
		names[name] = true
	}
	for id, topic := range v.Topics {
		for p := range topic.Partitions() {
			for name, err := range tree.New(c.bucket, v.Cluster.GetId()).Objects(c.life, segment.Partition{Topic: id, Index: p}, topic.Tree(p)) {
				c.must(err)
				names[name] = true
			}
		}
	}
	return names
}

// auditBucket requires every object that etcd names. A cache could hide a missing one from readers.
func (c *cluster) auditBucket() {
	c.t.Helper()
	missing := c.referenced()
	for _, object := range c.objects("") {
		delete(missing, object.Name)
	}
	for name := range missing {
		c.ledger.violate("the log's object %s is gone", name)
	}
}

func (c *cluster) awaitArchived() {
	c.t.Helper()
	for p, end := range c.ledger.ends() {
		c.await("the archiver", func() error {
			archived := c.topic().Archived(int32(p))
			return unless(archived >= end, "partition %d is archived up to %d of %d", p, archived, end)
		})
	}
}

// awaitCollected waits until no pack with records is listed, and all that was replaced is deleted.
func (c *cluster) awaitCollected() {
	c.t.Helper()
	c.await("collection", func() error {
		for name, pack := range c.meta.View().Packs {
			if len(pack.GetTopics()) > 0 {
				return errors.New(name + " is still listed")
			}
		}
		garbage, _, err := c.etcd.List(c.life, etcdPrefix+"garbage/")
		return errors.Join(err, unless(len(garbage) == 0, "etcd has %d records of garbage", len(garbage)))
	})
}
