package keeper

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering"
	"github.com/silt/silt/tiering/iceberg"
	"github.com/silt/silt/tiering/restore"
	"github.com/silt/silt/tiering/snapshot"
)

func TestReplacedObjectsGoAfterTheGraceAndNotBefore(t *testing.T) {
	inWorld(t, func(w *world) {
		w.flush()
		w.pass(settled)
		w.segments(14)
		before := w.data()
		w.pass(grace - time.Second)
		w.equal("objects within the grace", w.data(), before)
		w.requireWhole()
		w.pass(time.Minute + 5*time.Second)
		w.requireTidy()
		if len(w.data()) >= len(before) || len(w.names(manifestsPrefix)) == 0 {
			w.Fatalf("%v became %v", before, w.data())
		}
	})
}

func TestAnObjectStaysWhileATableMayNameIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(2)
		w.pass(settled)
		before := w.data()
		w.a.hook(refuse("put "+iceberg.Prefix), nil)
		_, err := w.archiver.Erase(w.ctx, w.topicID, []byte(w.values[0]))
		w.must(err)
		w.values = w.values[1:]
		w.pass(settled)
		w.requireProblem(w.a, "Iceberg", "orders")

		// The grace counts from when the table has moved on.
		w.a.hook(nil, nil)
		w.pass(grace - time.Second)
		w.equal("deleted", w.missing(before), "[]")
		w.pass(time.Minute)
		w.requireTidy()
	})
}

func TestDeletingATopicFreesItsBytes(t *testing.T) {
	inWorld(t, func(w *world) {
		kept := w.create("kept")
		w.segments(14)
		w.flush()
		w.pass(2 * time.Minute)
		before, gone := w.data(), w.topicID
		w.must(w.meta.DeleteTopic(w.ctx, gone))
		w.must(w.archiver.Sweep(w.ctx))
		w.topicID, w.values = kept, nil
		w.segments(1)
		w.pass(grace - 2*time.Minute - time.Second)
		w.equal("deleted within the grace", w.missing(before), "[]")
		for range settled / time.Minute {
			w.pass(time.Minute)
			w.requireWhole()
		}
		w.equal("deleted", w.missing(before), before)
		w.equal("its table", w.names(iceberg.Prefix+gone), "[]")
		w.requireTidy()
	})
}

// Each story pauses an uploader for longer than the grace, after its upload and before its commit.
func TestAPausedUploadersObjectIsKeptOrItsCommitFails(t *testing.T) {
	uploaders := map[string]func(*world) func() error{
		"packs/": func(w *world) func() error {
			flusher := w.flusher
			return func() error { return w.flushTo(flusher, w.topicID, "late") }
		},
		"segments/": func(w *world) func() error {
			w.flush()
			archiver := w.archiver
			return func() error { return archiver.Archive(w.ctx, "") }
		},
	}
	for prefix, prepare := range uploaders {
		pauseOne := func(w *world) (object string, finish func() error) {
			upload, done := prepare(w), make(chan error, 1)
			before := w.names(prefix)
			pause, resume := w.pauseAt("put " + prefix)
			w.uploads.hook(nil, pause)
			go func() { done <- upload() }()
			w.pass(time.Second)
			added := slices.DeleteFunc(w.names(prefix), func(name string) bool { return slices.Contains(before, name) })
			w.equal("uploads", len(added), 1)
			return added[0], func() error { resume(); return <-done }
		}
		t.Run(prefix+"still the owner", func(t *testing.T) {
			inWorld(t, func(w *world) {
				object, finish := pauseOne(w)
				w.pass(settled)
				w.equal("searches for orphans", len(w.a.took("list "+prefix)) > 0, true)
				w.equal("deleted", w.missing([]string{object}), "[]")
				if w.must(finish()); prefix == tiering.PacksPrefix {
					w.values = append(w.values, "late")
				}
				w.pass(settled)
				w.requireTidy()
			})
		})
		t.Run(prefix+"replaced", func(t *testing.T) {
			inWorld(t, func(w *world) {
				object, finish := pauseOne(w)
				w.claim()
				w.segments(1)
				w.pass(settled)
				w.equal("deleted", w.missing([]string{object}), []string{object})
				if err := finish(); prefix == tiering.PacksPrefix && !errors.Is(err, metadata.ErrDeposed) {
					w.Fatalf("the late commit gave %v", err)
				}
				w.equal("the log names it", slices.Contains(w.named(w.view()), object), false)
				w.requireTidy()
			})
		})
	}
}

func TestAnUncommittedPackStaysUntilTheHeirHasFlushed(t *testing.T) {
	inWorld(t, func(w *world) {
		pack := tiering.PackName{Tenure: w.flusher.Tenure, Sequence: 1}.New()
		w.put(pack, "perhaps the only copy")
		w.claim()
		w.pass(settled)
		w.requireTidy(pack)
		w.flush()
		w.pass(settled)
		w.requireTidy()
	})
}

func TestARivalOfAMovedCheckpointGoesOnceItHasLost(t *testing.T) {
	inWorld(t, func(w *world) {
		checkpoint := func() string { return w.view().Lanes[w.flusher.Tenure.Lane].GetCheckpoint().GetName() }
		w.flush()
		flushed := checkpoint()
		rival := strings.TrimSuffix(flushed, ".pack") + "zzzzzzzzz.pack"
		w.put(rival, "a move whose commit is on its way")
		w.pass(settled)
		w.requireTidy(rival)

		w.archive()
		moved, next := checkpoint(), tiering.PackName{Tenure: w.flusher.Tenure, Sequence: 2}.New()
		w.put(next, "a flush whose commit is on its way")
		w.pass(settled)
		w.requireTidy(next)
		late := &storedpb.Pack{Lane: w.flusher.Tenure.Lane, Object: &storedpb.PackObject{Name: rival}}
		w.must(w.meta.MoveCheckpoint(w.ctx, w.flusher.Tenure, flushed, late))
		w.equal("checkpoint", checkpoint(), moved)
	})
}

func TestStraysAreLeftAlone(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(1)
		ours, p := w.flusher.Tenure, segment.Partition{Topic: w.topicID}
		strays := []string{
			"packs/notes.txt", "packs/1/0000000000.pack", "segments/" + w.topicID + "/0/copy.parquet", "manifests/readme",
			tiering.PackName{Tenure: metadata.Tenure{Lane: "7", Epoch: 1}, Sequence: 1}.New(),
			tiering.PackName{Tenure: metadata.Tenure{Lane: "1", Epoch: 9}, Sequence: 1}.New(),
			metadata.ArchiveName{Partition: p, End: 1, Tenure: metadata.Tenure{Lane: "1", Epoch: 9}, Version: 1}.New(),
			metadata.ArchiveName{Partition: p, End: 1, Tenure: ours, Version: 2}.New(),
			metadata.ArchiveName{Partition: segment.Partition{Topic: w.topicID, Index: 5}, End: 1, Tenure: ours, Version: 1}.New(),
		}
		elsewhere := []string{"backup.tar", "snapshots/mine.snapshot", iceberg.Prefix + "notes.txt"}
		orphans := []string{
			metadata.ArchiveName{Partition: p, End: 1, Tenure: ours, Version: 1}.New(),
			metadata.ArchiveName{Manifest: true, Partition: p, End: 1, Tenure: ours, Version: 1}.New(),
		}
		for _, name := range slices.Concat(strays, elsewhere, orphans) {
			w.put(name, "?")
		}
		w.pass(settled)
		w.requireTidy(strays...)
		w.equal("deleted", w.missing(elsewhere), "[]")
	})
}

func TestDoubtfulMetadataStopsAllDeletion(t *testing.T) {
	setKey := func(w *world, op kv.Op) {
		_, _, err := w.etcd.Txn(w.ctx, nil, []kv.Op{op})
		w.must(err)
	}
	replace := func(w *world, name, data string) (repair func()) {
		sound := w.get(name)
		w.put(name, data)
		return func() { w.put(name, sound) }
	}
	// Each returns its repair, and what the problem must mention.
	for name, spoil := range map[string]func(*world) (func(), string){
		"unreadable garbage": func(w *world) (func(), string) {
			setKey(w, kv.Op{Action: kv.Put, Key: "garbage/bad", Value: []byte("?")})
			return func() { setKey(w, kv.Op{Action: kv.Delete, Key: "garbage/bad"}) }, "garbage/bad"
		},
		"missing marker": func(w *world) (func(), string) {
			repair := replace(w, "cluster.marker", "")
			w.must(w.objects.Delete(w.ctx, "cluster.marker"))
			return repair, "no marker"
		},
		"unreadable marker": func(w *world) (func(), string) { return replace(w, "cluster.marker", "?"), "cluster.marker" },
		"foreign snapshot": func(w *world) (func(), string) {
			name := snapshot.NewName(&storedpb.Cluster{Id: "foreign"}, 1).String()
			w.put(name, "?")
			return func() { w.must(w.objects.Delete(w.ctx, name)) }, name
		},
		"failing listing": func(w *world) (func(), string) {
			w.a.hook(refuse("list snapshots"), nil)
			return func() { w.a.hook(nil, nil) }, "503"
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.segments(2)
				w.put(metadata.ArchiveName{Partition: segment.Partition{Topic: w.topicID}, End: 1, Tenure: w.flusher.Tenure, Version: 1}.New(), "orphan")
				w.pass(2 * time.Minute)
				repair, word := spoil(w)
				w.pass(settled)
				w.equal("deletions", w.a.took("delete"), "[]")
				w.requireProblem(w.a, word)
				repair()
				w.pass(settled)
				w.equal("problems", w.a.Problems(), "[]")
				w.requireTidy()
			})
		})
	}
}

func TestAnUnreadableManifestMakesNoOrphans(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(14)
		w.pass(2 * time.Minute)
		live, root := w.named(w.view()), w.view().Topics[w.topicID].Tree(0).Root.Name
		w.must(w.objects.Delete(w.ctx, root))
		w.pass(settled)
		w.equal("missing", w.missing(live), []string{root})
		w.requireProblem(w.a, root)
		if searches := len(w.a.took("list " + segmentsPrefix)); searches > int(settled/time.Minute) {
			w.Fatalf("the bucket was searched %d times", searches)
		}
	})
}

func TestADamagedSnapshotIsReplacedBeforeOlderOnesGo(t *testing.T) {
	inWorld(t, func(w *world) {
		w.flush()
		w.pass(settled)
		w.segments(1)
		w.pass(2 * time.Minute)
		damaged := w.latest().Name
		w.put(damaged.String(), "?")
		w.a.hook(func(request string) error {
			if refuse("delete")(request) != nil {
				if _, err := snapshot.Latest(w.ctx, w.objects); err != nil {
					w.Errorf("%s, while %v", request, err)
				}
			}
			return nil
		}, nil)
		w.pass(settled)
		w.requireTidy()
	})
}

func TestAnOldBackupOfEtcdStopsEvenANewAgentBeforeItDeletesOrWrites(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(1)
		w.pass(2 * time.Minute)
		backup := w.etcd.Snapshot()
		w.segments(2)
		w.pass(2 * time.Minute)
		w.a.stop()
		w.meta.Close()
		before := w.names("")

		w.etcd.Restore(backup)
		w.meta = w.open()
		w.claim() // which makes the newer segments look like orphans
		b := w.start("b")
		w.pass(settled)
		if cause := context.Cause(b.life); !errors.Is(cause, metadata.ErrRolledBack) {
			w.Fatalf("got %v", cause)
		}
		w.equal("objects", w.names(""), before)
	})
}

func (w *world) restore() {
	w.etcd = kv.NewMemory()
	_, err := restore.Run(w.ctx, w.objects, restore.Target{KV: w.etcd}, restore.Options{})
	w.must(err)
	w.meta = w.open()
	w.claim()
}

func TestAfterARestoreNeitherClusterDeletesUntilTheOperatorAgrees(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(3)
		w.pass(2 * time.Minute)
		w.restore()
		before, b := w.names(""), w.start("b")
		w.segments(1)
		w.pass(settled)
		if cause := context.Cause(w.a.life); !errors.Is(cause, tiering.ErrWrongBucket) {
			w.Fatalf("the old cluster's keeper: %v", cause)
		}
		_, _, err := b.Purge(w.ctx, w.topicID)
		w.equal("an erasure", err, CheckDeletionOn(w.view()))
		w.equal("deleted", w.missing(before), "[]")
		w.equal("the end in the newest snapshot", w.latest().View.Topics[w.topicID].Flushed(0), w.view().Topics[w.topicID].Flushed(0))

		w.must(w.meta.AllowDeletion(w.ctx))
		w.pass(settled)
		w.requireTidy()
	})
}

func TestAPurgeWaitsForNoGraceExceptOfOtherTopics(t *testing.T) {
	inWorld(t, func(w *world) {
		other := w.create("other")
		w.must(w.flushTo(w.flusher, other, w.topicID))
		w.segments(2)
		w.pass(2 * time.Minute)
		others := w.names(prefixesOf(other)...)
		for id, key := range map[string]string{other: w.topicID, w.topicID: w.values[0]} {
			_, err := w.archiver.Erase(w.ctx, id, []byte(key))
			w.must(err)
		}
		w.values = w.values[1:]
		before := w.names("")

		name, deleted, err := w.a.Purge(w.ctx, w.topicID)
		w.must(err)
		w.equal("snapshots", w.snapshots(), []string{name})
		w.equal("objects", w.data(), slices.Sorted(slices.Values(append(w.named(w.view()), others...))))
		w.equal("the count", deleted, len(w.missing(before)))
		w.pass(settled)
		w.requireTidy()
	})
}

func TestAPurgeSurvivesAnotherThatDeletesItsSnapshot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(1)
		pause, resume := w.pauseAt("get snapshots/0")
		w.a.hook(pause, nil)
		done := make(chan error, 1)
		purge := func() error {
			_, _, err := w.a.Purge(w.ctx, w.topicID)
			return err
		}
		go func() { done <- purge() }()
		w.pass(time.Second)
		w.must(purge())
		resume()
		w.must(<-done)
		w.equal("objects", w.data(), w.named(w.view()))
	})
}

func TestAPurgeFindsWhatALostClusterWroteAfterItsLastSnapshot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.segments(1)
		w.pass(2 * time.Minute)
		w.a.stop()
		p, unknown := segment.Partition{Topic: w.topicID}, metadata.Tenure{Lane: "3", Epoch: 1}
		late := []string{
			metadata.ArchiveName{Partition: segment.Partition{Topic: w.topicID, Index: 1}, End: 1, Tenure: w.flusher.Tenure, Version: 1}.New(),
			metadata.ArchiveName{Partition: p, End: 1, Tenure: metadata.Tenure{Lane: "2", Epoch: 1}, Version: 9}.New(),
			metadata.ArchiveName{Partition: p, End: 1, Tenure: unknown, Version: 2}.New(),
			tiering.PackName{Tenure: unknown, Sequence: 1}.New(),
		}
		for _, name := range late {
			w.put(name, "?")
		}
		w.restore()
		lane, err := w.meta.Claim(w.ctx, metadata.Tenure{Lane: "2"}, &storedpb.Agent{Incarnation: "new"})
		w.must(err)
		underWay := tiering.PackName{Tenure: metadata.Tenure{Lane: "2", Epoch: lane.GetEpoch()}, Sequence: 1}.New()
		w.put(underWay, "?")
		w.must(w.meta.AllowDeletion(w.ctx))

		_, _, err = w.start("b").Purge(w.ctx, w.topicID)
		w.must(err)
		w.equal("deleted", w.missing(append(late, underWay)), late)
		w.requireWhole()
	})
}

func TestASlowSearchDelaysTheNextByTenGracesAtMost(t *testing.T) {
	k := &Keeper{cfg: Config{Grace: grace}, interval: time.Minute}
	for search, want := range map[time.Duration]time.Duration{0: time.Minute, 6 * time.Second: 10 * time.Minute, 2 * time.Minute: 10 * grace, time.Hour: time.Hour} {
		if got := k.restAfter(search); got != want {
			t.Errorf("after %v it rests for %v, want %v", search, got, want)
		}
	}
}

func TestDeadLettersGetNoTable(t *testing.T) {
	inWorld(t, func(w *world) {
		dead, err := w.meta.CreateDeadTopic(w.ctx, "queue", w.topicID, "1")
		w.must(err)
		w.must(w.flushTo(w.flusher, dead.GetId(), "letter"))
		w.segments(1)
		_, err = w.a.Keep(w.ctx, dead.GetId())
		w.must(err)
		w.pass(settled)
		w.equal("the letters' table", w.names(iceberg.Prefix+dead.GetId()), "[]")
		w.equal("whether the topic has one", len(w.names(iceberg.Prefix+w.topicID)) > 0, true)
	})
}
