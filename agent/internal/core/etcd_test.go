package core

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

func TestAgentsRideThroughDroppedReplies(t *testing.T) {
	inWorld(t, func(w *world) {
		for _, m := range w.all() {
			m.link.forgetful.Store(true)
		}
		for range 2 {
			w.write(w.all()...)
			w.flush(w.b)
		}
		w.write(w.a)
		w.kill(w.c)
		w.write(w.a, w.b)
		w.check(w.start(w.c, w.etcd))
		w.c.link.forgetful.Store(true)
		w.awaitHealthy(3)
		w.write(w.c)
		w.check(w.a.Stop(w.ctx))
		w.write(w.b, w.c)
		w.verify(w.b, w.c)
	})
}

func TestAnAgentCutOffPastItsLeaseComesBack(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.all()...)
		w.a.link.cut.Store(true)
		for range 20 {
			time.Sleep(time.Second)
			w.write(w.b)
		}
		w.flush(w.b)
		v := w.b.meta.View()
		w.equal([]any{len(v.Agents), slices.Contains(w.owners(), "a")}, "[2 false]")
		w.check(w.etcd.Compact(w.ctx, v.Revision))

		w.a.link.cut.Store(false)
		w.awaitHealthy(3)
		time.Sleep(3 * time.Second)
		w.equal(slices.Sorted(slices.Values(w.owners())), "[a b c]")
		w.write(w.all()...)
		w.verify(w.all()...)
	})
}

func TestWritesAndTailReadsNeedNoEtcd(t *testing.T) {
	inWorld(t, func(w *world) {
		joined, err := w.a.Join(w.ctx, &siltv1.JoinRequest{Group: "g", Topics: []string{"orders"}, Session: durationpb.New(10 * time.Minute)})
		w.check(err)
		commit := &siltv1.CommitRequest{
			Group: "g", MemberId: joined.GetMembership().GetMemberId(), Epoch: joined.GetMembership().GetEpoch(), TopicId: w.topicID, Cursors: []*siltv1.Cursor{{Offset: 1}},
		}
		for _, m := range w.all() {
			m.link.cut.Store(true)
		}
		for range 10 {
			time.Sleep(5 * time.Second)
			began := time.Now()
			w.write(w.all()...)
			w.equal(time.Since(began), "0s")
			w.verify(w.all()...)
		}
		_, err = w.a.Commit(w.ctx, commit)
		w.equal(apierr.Transient(err), true)
		_, err = w.a.Produce(w.ctx, &siltv1.ProduceRequest{Topic: "unheard-of"})
		w.equal(apierr.CodeOf(err), apierr.NotOwner)

		for _, m := range w.all() {
			m.link.cut.Store(false)
		}
		w.awaitHealthy(3)
		w.flush(w.a)
		_, err = w.a.Commit(w.ctx, commit)
		w.check(err)
		w.verify(w.all()...)
	})
}

func TestAnAgentWithASilentWatchConverges(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.all()...)
		w.flush(w.a)
		w.write(w.all()...)
		w.a.link.deaf.Store(true)
		w.check(w.c.Stop(w.ctx))
		w.kill(w.c)
		w.write(w.a)
		w.verify(w.a)

		_, err := w.b.DeleteTopic(w.ctx, &siltv1.DeleteTopicRequest{Topic: "orders"})
		w.check(err)
		w.create(w.b)
		// At once: a write that went to the deleted topic would be acknowledged and gone.
		w.write(w.a)
		w.a.link.deaf.Store(false)
		w.check(w.start(w.c, w.etcd))
		w.awaitHealthy(3)
		w.verify(w.all()...)
	})
}

func TestATopicsChangeHoldsEverywhereOnceItIsAnswered(t *testing.T) {
	inWorld(t, func(w *world) {
		w.a.link.deaf.Store(true)
		big := &siltv1.ProduceRequest{Topic: "orders", Records: []*siltv1.Record{{Value: make([]byte, 1<<20+1)}}}
		_, err := w.b.EditTopic(w.ctx, &siltv1.EditTopicRequest{Topic: "orders", Settings: &siltv1.TopicSettings{MaxRecordBytes: proto.Int32(2 << 20)}})
		w.check(err)
		_, err = w.a.Produce(w.ctx, big)
		w.check(err)

		_, err = w.b.DeleteTopic(w.ctx, &siltv1.DeleteTopicRequest{Topic: "orders"})
		w.check(err)
		for p := range int32(3) {
			_, err = w.a.Produce(w.ctx, &siltv1.ProduceRequest{Topic: "orders", Partition: &p, Records: []*siltv1.Record{{}}})
			w.equal(apierr.CodeOf(err), apierr.TopicNotFound)
		}
	})
}

func TestARequestAsksEtcdOnceHoweverManyBatchesMiss(t *testing.T) {
	inWorld(t, func(w *world) {
		batches := slices.Repeat([]*siltv1.Batch{{TopicId: "gone"}, {TopicId: w.topicID, Partition: 3}}, 500)
		before := w.a.link.gets.Load()
		results := w.a.NewSession().Append(w.ctx, batches).Wait(w.ctx)
		w.equal([]any{results[998].GetError().GetCode(), results[999].GetError().GetCode()}, []any{apierr.TopicNotFound, apierr.Invalid})
		if gets := w.a.link.gets.Load() - before; gets > 3 { // the agent's timers ask too
			w.Fatalf("the request made %d calls to etcd", gets)
		}
	})
}

func TestAgentsRefuseAnotherEtcd(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		w.flush(w.a)
		w.write(w.a)
		id := w.a.meta.View().Cluster.GetId()
		w.kill(w.all()...)
		before := w.stored()

		empty, foreign, dead := kv.NewMemory(), kv.NewMemory(), &etcdLink{Store: w.etcd}
		dead.cut.Store(true)
		meta, err := metadata.Open(w.ctx, foreign, metadata.Options{Logger: w.a.cfg.Logger})
		w.check(err)
		defer meta.Close()
		_, err = meta.CreateCluster(w.ctx, &storedpb.Cluster{Id: "foreign", Replicas: 3, Marked: true})
		w.check(err)
		for _, m := range append(w.all(), blank("d")) {
			w.mentions(w.start(m, empty), id, "etcd holds no cluster")
			w.mentions(w.start(m, foreign), id, "etcd holds cluster foreign")
			began := time.Now()
			w.mentions(w.start(m, dead), "--etcd")
			w.equal(time.Since(began).Round(time.Second), etcdPatience)
		}
		w.equal(w.stored(), before)

		for _, m := range w.all() {
			w.check(w.start(m, w.etcd))
		}
		w.awaitHealthy(3)
		w.verify(w.all()...)
	})
}

func TestAnOldBackupStopsTheAgents(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		w.flush(w.a)
		old := w.etcd.Snapshot()
		for range 2 {
			w.write(w.all()...)
			w.flush(w.a)
			time.Sleep(2 * time.Second)
		}
		w.write(w.a)
		current, before := w.etcd.Snapshot(), w.stored()

		w.etcd.Restore(old)
		time.Sleep(time.Second)
		for _, m := range w.all() {
			w.mentions(context.Cause(m.Life()), metadata.ErrRolledBack.Error())
			w.equal(w.produce(m, 0) != nil, true)
		}
		w.kill(w.all()...)
		for _, m := range w.all() {
			w.mentions(w.start(m, w.etcd), metadata.ErrRolledBack.Error())
		}
		w.equal(w.stored(), before)

		w.etcd.Restore(current)
		for _, m := range w.all() {
			w.check(w.start(m, w.etcd))
		}
		w.awaitHealthy(3)
		w.write(w.all()...)
		w.verify(w.all()...)
	})
}

func TestAnAgentThatStoppedForABackupOfAMomentAgoStaysStopped(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		old := w.etcd.Snapshot()
		w.flush(w.a)
		synctest.Wait()
		w.etcd.Restore(old)
		for _, m := range w.all() {
			m.meta.Nudge()
			<-m.Life().Done()
			m.Close()
		}
		w.kill(w.all()...)
		for _, m := range w.all() {
			w.mentions(w.start(m, w.etcd), metadata.ErrRolledBack.Error())
		}
	})
}

func TestAgentsThatMetABusierEtcdStartAgainOnTheirOwn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		foreign := kv.NewMemory()
		for range 1000 {
			_, _, err := foreign.Txn(w.ctx, nil, []kv.Op{{Key: "busy", Value: []byte{1}}})
			w.check(err)
		}
		meta, err := metadata.Open(w.ctx, foreign, metadata.Options{Logger: w.a.cfg.Logger})
		w.check(err)
		defer meta.Close()
		_, err = meta.CreateCluster(w.ctx, &storedpb.Cluster{Id: "foreign", Replicas: 3, Marked: true})
		w.check(err)
		synctest.Wait()
		own := w.etcd.Snapshot()
		w.etcd.Restore(foreign.Snapshot())
		for _, m := range w.all() {
			m.meta.Nudge()
			<-m.Life().Done()
			m.Close()
		}
		w.kill(w.all()...)

		w.etcd.Restore(own)
		for _, m := range w.all() {
			w.check(w.start(m, w.etcd))
		}
		w.awaitHealthy(3)
		w.verify(w.all()...)
	})
}

func TestABlankAgentRefusesABackupThatIsBehindTheBucket(t *testing.T) {
	inWorld(t, func(w *world) {
		w.write(w.a)
		w.flushArchive(w.a)
		old := w.etcd.Snapshot()
		w.write(w.a)
		w.flushArchive(w.a)
		w.kill(w.all()...)
		w.etcd.Restore(old)
		w.mentions(w.start(blank("d"), w.etcd), metadata.ErrRolledBack.Error())
	})
}
