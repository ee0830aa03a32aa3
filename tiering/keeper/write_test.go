package keeper

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/snapshot"
)

var errInjected = errors.New("503 Slow Down")

func refuse(prefix string) func(string) error {
	return func(request string) error {
		if strings.HasPrefix(request, prefix) {
			return errInjected
		}
		return nil
	}
}

func (w *world) latest() *snapshot.Snapshot {
	w.Helper()
	s, err := snapshot.Latest(w.ctx, w.objects)
	w.must(err)
	return s
}

func (w *world) requireProblem(a *agent, words ...string) {
	w.Helper()
	for _, word := range words {
		if problems := strings.Join(a.Problems(), "\n"); !strings.Contains(problems, word) {
			w.Fatalf("the problems %q don't mention %q", problems, word)
		}
	}
}

func TestOneSnapshotIsWrittenForEachMinuteWithAChange(t *testing.T) {
	inWorld(t, func(w *world) {
		other := w.start("b")
		w.pass(10 * time.Second)
		for minute, changes := range []int{1, 5, 0, 1} {
			before := len(w.snapshots())
			for range changes {
				w.flush()
			}
			w.pass(time.Minute)
			w.equal(fmt.Sprint("snapshots of minute ", minute), len(w.snapshots())-before, min(changes, 1))
			w.equal("the end in the newest", w.latest().View.Topics[w.topicID].Flushed(0), len(w.values))
		}
		w.equal("the other agent's requests", other.took(""), "[]")
		_, err := other.Keep(w.ctx, w.topicID)
		w.equal("the other agent's answer", err, metadata.ErrNotKeeper)
	})
}

func TestAnIdleClusterMakesNoRequests(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(2)
		w.pass(settled)
		w.requireTidy()
		w.a.took("")
		head := w.view().Head
		w.pass(settled)
		w.equal("requests", w.a.took(""), "[]")
		w.equal("etcd's newest change", w.view().Head, head)
	})
}

func TestADeposedKeepersLateSnapshotIsNeverTheNewest(t *testing.T) {
	inWorld(t, func(w *world) {
		pause, resume := w.pauseAt("put snapshots/0")
		w.a.hook(pause, nil)
		w.flush()
		w.pass(70 * time.Second)
		w.a.registration.Close(w.ctx)
		w.start("b")
		w.segments(1)
		w.pass(settled)

		resume()
		w.pass(time.Minute)
		w.equal("snapshots", len(w.snapshots()), 2)
		w.equal("the newest", w.latest().Name, Newest(w.view()).GetName())
		w.equal("the end in it", w.latest().View.Topics[w.topicID].Flushed(0), 2)
		w.equal("the old keeper's problems", w.a.Problems(), "[]")
		w.flush()
		w.pass(settled)
		w.requireTidy()
	})
}

func TestAKeeperPausedBeforeADeletionDoesNoHarm(t *testing.T) {
	inWorld(t, func(w *world) {
		pause, resume := w.pauseAt("delete packs/")
		w.a.hook(pause, nil)
		w.segments(2)
		w.pass(settled)
		w.a.registration.Close(w.ctx)
		w.start("b")
		w.segments(2)
		w.pass(2 * time.Minute)
		resume()
		w.pass(time.Minute)
		w.requireWhole()
		w.pass(settled)
		w.requireTidy()
	})
}

func TestARefusedSnapshotIsReportedAndWrittenLater(t *testing.T) {
	inWorld(t, func(w *world) {
		w.a.hook(refuse("put "), nil)
		w.segments(1)
		before := w.data()
		w.pass(settled)
		w.requireProblem(w.a, "can't write a snapshot", "503")
		w.equal("objects", w.data(), before)

		w.a.hook(nil, nil)
		w.pass(settled)
		w.equal("problems", w.a.Problems(), "[]")
		w.requireTidy()
	})
}

func TestEverySnapshotStaysWholeThroughFailuresAndCrashes(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inWorld(t, func(w *world) {
				var mu sync.Mutex
				chance := rand.New(rand.NewPCG(seed, 0))
				oneIn := func(n int) bool {
					mu.Lock()
					defer mu.Unlock()
					return chance.IntN(n) == 0
				}
				flaky := func(string) error {
					if oneIn(12) {
						return errInjected
					}
					return nil
				}
				for i := range 30 {
					w.a.hook(flaky, flaky)
					if w.flush(); !oneIn(3) {
						w.archive()
					}
					w.pass(41 * time.Second)
					if w.requireWhole(); oneIn(4) {
						w.a.stop()
						w.a = w.start(fmt.Sprint(i))
					}
				}
				w.a.hook(nil, nil)
				w.pass(settled)
				w.requireTidy()
			})
		})
	}
}

func TestTheOffsetLimitRisesOnlyOnceASnapshotSaysSo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.a.hook(refuse("put "), nil)
		limit := w.view().OffsetLimit()
		w.must(w.flusher.Flush(w.ctx, []tiering.Range{{Partition: segment.Partition{Topic: w.topicID}, End: limit - 1}}, nil, time.Now()))
		w.pass(2 * time.Minute)
		w.equal("the limit", w.view().OffsetLimit(), limit)
		w.a.hook(nil, nil)
		w.pass(time.Minute)
		w.equal("the limits in etcd and the snapshot", []int64{w.view().OffsetLimit(), w.latest().OffsetLimit},
			[]int64{limit + metadata.OffsetStride, limit + metadata.OffsetStride})
	})
}

func TestTheRecordStaysSmallAndEvenHoweverLongTheGrace(t *testing.T) {
	const minutes = 30 * 24 * 60
	var kept []*storedpb.KeptSnapshot
	for minute := range int64(minutes) {
		kept = thin(append(kept, &storedpb.KeptSnapshot{Time: minute}))
	}
	if len(kept) != maxKept || kept[0].GetTime() != 0 || kept[maxKept-1].GetTime() != minutes-1 {
		t.Fatalf("%d entries, from %v to %v", len(kept), kept[0], kept[len(kept)-1])
	}
	for i := 1; i < len(kept); i++ {
		if gap := kept[i].GetTime() - kept[i-1].GetTime(); gap > minutes/50 {
			t.Fatalf("garbage may wait %d minutes beyond its grace", gap)
		}
	}
}
