package core

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/metadata/kv"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/iceberg"
	"github.com/silt/silt/tiering/restore"
	"github.com/silt/silt/tiering/snapshot"
)

func (w *world) flushArchive(m *machine) string {
	w.Helper()
	response, err := m.FlushArchive(w.ctx, &siltv1.FlushArchiveRequest{Topic: "orders"})
	w.check(err)
	return response.GetSnapshot()
}

// snapshotted requires the bucket's newest snapshot to have all that was acknowledged, and returns it.
func (w *world) snapshotted() *snapshot.Snapshot {
	w.Helper()
	s, err := snapshot.Latest(w.ctx, w.bucket)
	w.check(err)
	for p, values := range w.acked {
		w.equal(s.View.Topics[w.topicID].Flushed(p), len(values))
	}
	return s
}

func (w *world) describeArchive(m *machine) *siltv1.DescribeArchiveResponse {
	w.Helper()
	response, err := m.DescribeArchive(w.ctx, &siltv1.DescribeArchiveRequest{})
	w.check(err)
	return response
}

func TestFlushArchiveThroughAnyAgentPutsAllInSegmentsASnapshotAndATable(t *testing.T) {
	inWorld(t, func(w *world) {
		w.equal(w.describeArchive(w.a).GetSnapshotTime() == nil, true)
		tables := map[string]bool{}
		for _, m := range w.all() {
			w.write(w.a, w.b)
			name := w.flushArchive(m)
			s := w.snapshotted()
			w.equal([]any{s.Name, w.describeArchive(w.c).GetSnapshot()}, []string{name, name})
			for p, values := range w.acked {
				w.equal(s.View.Topics[w.topicID].Archived(p), len(values))
			}
			table, err := iceberg.Current(w.ctx, w.bucket, w.topicID)
			w.check(err)
			tables[table] = true
		}
		w.equal(len(tables), 3)
		w.verify(w.all()...)
		_, err := w.a.FlushArchive(w.ctx, &siltv1.FlushArchiveRequest{Topic: "nothing"})
		w.equal(apierr.CodeOf(err), apierr.TopicNotFound)
	})
}

func TestFlushArchiveLeavesNoTrimmedRowInTheFiles(t *testing.T) {
	inWorld(t, func(w *world) {
		for range 2 {
			w.write(w.all()...)
			w.flushArchive(w.a)
		}
		start := int64(len(w.acked[0]) - 1)
		_, err := w.a.TrimTopic(w.ctx, &siltv1.TrimTopicRequest{Topic: "orders", Before: []*siltv1.Position{{Offset: start}}})
		w.check(err)
		w.flushArchive(w.b)
		w.equal(w.snapshotted().View.Topics[w.topicID].Tree(0).Span().Start, start)
	})
}

func TestFlushArchiveWaitsOutTheLossOfTheKeeper(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		w.flushArchive(w.a)
		w.write(w.b)
		var survivor *machine
		keeper := w.a.meta.View().Keeper.GetOwner().GetName()
		for _, m := range w.all() {
			if m.name == keeper {
				w.kill(m)
			} else {
				survivor = m
			}
		}
		w.flushArchive(survivor)
		w.snapshotted()
	})
}

func TestTheLastAgentToStopWritesASnapshot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		for _, m := range w.all() {
			w.check(m.Stop(w.ctx))
			m.Close()
		}
		w.snapshotted()
	})
}

func TestARestoredClusterServesAllAndErasesOnlyOnceDeletionIsAllowed(t *testing.T) {
	inWorld(t, func(w *world) {
		w.writeKeyed("orders")
		w.flushArchive(w.a)
		w.writeKeyed("orders")
		w.flush(w.a)
		all, public := w.records(w.a, "orders", ""), w.records(w.a, "orders", secretKey)
		w.kill(w.all()...)

		w.etcd = kv.NewMemory()
		_, err := restore.Run(w.ctx, w.bucket, restore.Target{KV: w.etcd}, restore.Options{})
		w.check(err)
		w.a, w.b, w.c = w.add("a"), w.add("b"), w.add("c")
		w.awaitHealthy(3)
		w.equal(w.records(w.c, "orders", ""), all)
		w.equal(w.describeArchive(w.a).GetDeletionOff(), true)
		_, err = w.erase()
		w.mentions(err, "allow-deletion")

		_, err = w.c.AllowDeletion(w.ctx, &siltv1.AllowDeletionRequest{})
		w.check(err)
		w.equal(w.describeArchive(w.a).GetDeletionOff(), false)
		_, err = w.erase()
		w.check(err)
		w.equal(w.copies(w.all()...), []string{})
		w.equal(w.records(w.c, "orders", ""), public)
	})
}

func TestAgentsStopOnceARestoreHasTakenTheirBucket(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		w.flushArchive(w.a)
		_, err := restore.Run(w.ctx, w.bucket, restore.Target{KV: kv.NewMemory()}, restore.Options{})
		w.check(err)
		w.write(w.a)
		w.flush(w.a)
		for _, m := range w.all() {
			context.AfterFunc(m.Life(), m.Close)
		}
		for _, m := range w.all() {
			if w.check(await.Wake(w.ctx, m.Life().Done(), 3*time.Minute)); !errors.Is(context.Cause(m.Life()), tiering.ErrWrongBucket) {
				w.Fatalf("agent %s: %v", m.name, context.Cause(m.Life()))
			}
		}
	})
}
