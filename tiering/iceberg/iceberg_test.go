package iceberg

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/internal/golden"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/snapshot"
	"github.com/silt/silt/tiering/tree"
)

func TestTableFollowsEveryKindOfChangeAndKeptVersionsStayReadable(t *testing.T) {
	w, random := newWorld(t, bucket.NewMemory(), 3), rand.New(rand.NewPCG(1, 2))
	type published struct {
		*snapshot.Snapshot
		file  string
		files []string
	}
	var kept []published
	for step := range 60 {
		p := random.IntN(3)
		refs := w.segments(p)
		switch i := random.IntN(max(len(refs)-3, 1)); {
		case len(refs) < 4 || step%6 < 2:
			w.append(p, 1+random.IntN(5)*random.IntN(150))
		case step%6 == 2: // a merge
			w.edit(p, tree.Change{Old: refs[i : i+3], New: []segment.SegmentRef{w.madeUp(refs[i].Start, refs[i+2].End)}})
		case step%6 == 3: // an erasure that leaves no row
			w.edit(p, tree.Change{Old: refs[i : i+1], New: []segment.SegmentRef{segment.Gap(refs[i].Start, refs[i].End)}})
		case step%6 == 4: // a trim, whose segments are still in the tree
			w.starts[p] = refs[i].End
		default:
			w.edit(p, tree.Change{DropBefore: w.starts[p]})
			w.restart()
		}
		file := w.publish()
		files, _ := w.read(file)
		kept = append(kept[max(len(kept)-2, 0):], published{w.last, file, files})
		w.collect(kept[0].Snapshot)
		for _, k := range kept {
			if got, _ := w.read(k.file); !slices.Equal(got, k.files) {
				t.Fatalf("step %d: %s has changed", step, k.file)
			}
		}
	}
	w.collect(w.last)
	w.requireOnlyCurrent()
}

func TestRequestsFollowTheChangeAndNotTheHistory(t *testing.T) {
	w := newWorld(t, bucket.NewMemory(), 600)
	w.append(0, 70_000)
	for p := range w.trees {
		w.append(p, 1)
	}
	first := w.publish()
	if _, objects := w.read(first); len(objects) > 40 {
		t.Errorf("a reader needs %d objects", len(objects))
	}
	old := w.segments(0)[30_000:30_001]
	for _, c := range []struct {
		name       string
		change     func()
		gets, puts int64
	}{
		{"nothing", func() {}, 0, 0},
		{"a new keeper", func() { w.tables = New(w.meter) }, 2, 0},
		{"one segment in each of 200 partitions", func() {
			for p := range 200 {
				w.append(p, 1)
			}
		}, 2, 5},
		{"a longer last leaf", func() { w.append(0, 10) }, 6, 6},
		{"a rewrite of old history", func() {
			w.edit(0, tree.Change{Old: old, New: []segment.SegmentRef{w.madeUp(old[0].Start, old[0].End)}})
		}, 5 + maxLeaves, 5},
		{"retention", func() { w.starts[0] = 50; w.edit(0, tree.Change{DropBefore: 50}) }, 6, 5},
	} {
		c.change()
		gets, puts := w.meter.gets.Load(), w.meter.puts.Load()
		must(0, w.tables.Update(t.Context(), w.snapshot(), topicID))
		if gets, puts = w.meter.gets.Load()-gets, w.meter.puts.Load()-puts; gets > c.gets || puts > c.puts {
			t.Errorf("%s took %d GETs and %d PUTs, want at most %d and %d", c.name, gets, puts, c.gets, c.puts)
		}
	}
	w.requireCurrent()
}

func TestUpdateThatFailsAtAnyPutLeavesATableAndIsResumed(t *testing.T) {
	const puts = 3 + 1 + 4 // runs of leaves, the tail, and the version's own files
	for limit := range int64(puts) {
		for _, lands := range []bool{false, true} {
			w := newWorld(t, bucket.NewMemory(), 1)
			w.publish()
			w.append(0, 700)
			w.meter.putLimit, w.meter.landAnyway = w.meter.puts.Load()+limit, lands
			if err := w.tables.Update(t.Context(), w.snapshot(), topicID); !errors.Is(err, errRefused) {
				t.Fatalf("after %d PUTs: got %v", limit, err)
			}
			w.collect(w.last)
			if files, _ := w.read(must(Current(t.Context(), w.store, topicID))); len(files) != 0 && len(files) != 700 {
				t.Fatalf("after %d PUTs the table has %d files", limit, len(files))
			}
			w.meter.putLimit = 0
			w.meter.puts.Store(0)
			w.publish()
			if again := w.meter.puts.Load(); again > puts-min(limit, 4) {
				t.Errorf("after %d PUTs it took %d more", limit, again)
			}
			w.collect(w.last)
			w.requireOnlyCurrent()
		}
	}
}

func TestDamageToATableIsMendedByTheNextKeeper(t *testing.T) {
	for _, suffix := range []string{"-1.avro", listSuffix, indexSuffix, metadataSuffix, hintFile} {
		w := newWorld(t, bucket.NewMemory(), 1)
		w.append(0, 300)
		w.publish()
		for _, name := range w.objects() {
			if strings.HasSuffix(name, suffix) {
				must(0, w.store.Put(t.Context(), name, strings.NewReader(""), 0))
			}
		}
		w.restart()
		w.publish()
		w.collect(w.last)
		w.requireOnlyCurrent()
	}
}

func TestMissingManifestFailsByNameAndKeepsTheTable(t *testing.T) {
	w := newWorld(t, bucket.NewMemory(), 1)
	before := w.publish()
	w.append(0, 300)
	must(0, w.store.Delete(t.Context(), w.trees[0].Root.Name))
	if err := w.tables.Update(t.Context(), w.snapshot(), topicID); err == nil || !strings.Contains(err.Error(), w.trees[0].Root.Name) {
		t.Fatalf("got %v", err)
	}
	if now := must(Current(t.Context(), w.store, topicID)); now != before {
		t.Fatalf("the table went from %s to %s", before, now)
	}
}

func TestTableNeverGoesBack(t *testing.T) {
	w := newWorld(t, bucket.NewMemory(), 1)
	if _, err := Current(t.Context(), w.store, topicID); err == nil || !strings.Contains(err.Error(), "silt archive flush") {
		t.Fatalf("with no table: got %v", err)
	}
	older, stale := versionOf(strings.TrimPrefix(w.publish(), folderOf(topicID))), w.last
	w.append(0, 1)
	newer := w.publish()
	if err := New(w.store).Update(t.Context(), stale, topicID); err == nil {
		t.Error("a deposed keeper wrote an older snapshot's table")
	}
	if got := must(Current(t.Context(), &meter{Store: w.store, hide: newer}, topicID)); got != newer {
		t.Errorf("with a listing that lags: got %s, want %s", got, newer)
	}
	must(0, w.store.Put(t.Context(), folderOf(topicID)+hintFile, strings.NewReader(string(older)), int64(len(older))))
	if got := must(Current(t.Context(), w.store, topicID)); got != newer {
		t.Errorf("with a hint that was set back: got %s, want %s", got, newer)
	}
}

func TestDeletedTopicsTableGoesButANewTopicsAndStraysStay(t *testing.T) {
	w := newWorld(t, bucket.NewMemory(), 0)
	without := w.snapshot()
	w.trees, w.starts = make([]segment.Tree, 1), make([]int64, 1)
	w.append(0, 300)
	w.publish()
	if n := must(w.tables.Collect(t.Context(), without.View, without.Name)); n != 0 {
		t.Fatalf("%d objects of a topic that is newer than the view were deleted", n)
	}
	strays := []string{folderOf(topicID) + "notes.txt", Prefix + "other"}
	for _, name := range strays {
		must(0, w.store.Put(t.Context(), name, strings.NewReader("x"), 1))
	}
	w.trees = nil
	if w.collect(w.snapshot()); !slices.Equal(w.objects(), strays) {
		t.Fatalf("left %q", w.objects())
	}
	lists := w.meter.lists.Load()
	if w.collect(w.last); w.meter.lists.Load() != lists {
		t.Error("an idle collection made a request")
	}
}

func TestSchemaHasTheSegmentsFieldIDs(t *testing.T) {
	for _, f := range segment.ArrowSchema().Fields() {
		id, _ := f.Metadata.GetValue("PARQUET:field_id")
		if want := fmt.Sprintf(`{"id":%s,"name":%q,"required":%t,`, id, f.Name, !f.Nullable); !strings.Contains(tableSchema, want) {
			t.Errorf("the schema lacks %s", want)
		}
	}
}

func TestGoldenFiles(t *testing.T) {
	const v = version("0001-000000000042-aaaaaaaa")
	m := manifest{TableManifest: &storedpb.TableManifest{Digest: []byte("m"), Name: string(v) + "-1.avro", Size: 9, Number: v.number()}}
	m.add("s3://b/s.parquet", 3, &segment.SegmentRef{Size: 100, Span: segment.Span{Start: 5, End: 9, Rows: 2, MinTime: -1, MaxTime: 2, MinAppend: 3, MaxAppend: 4}})
	index := &storedpb.TableIndex{Digest: []byte("t"), Parts: []*storedpb.TablePart{{Digest: []byte("p"), Manifests: []*storedpb.TableManifest{m.TableManifest}}}}
	// Avro files are pinned as decoded, since deflate's output may change.
	for name, data := range map[string][]byte{
		"index.v1":      must(storedpb.Seal(index)),
		"metadata.json": must(encodeMetadata(topicID, "s3://b/t", "s3://b/list", v, time.UnixMilli(7), index)),
		"manifest.json": must(json.Marshal(readAvro(must(m.encode())))),
		"list.json":     must(json.Marshal(readAvro(must(encodeList(index, v, func(file string) string { return file }))))),
	} {
		t.Run(name, func(t *testing.T) { golden.Check(t, name, data) })
	}
}

func FuzzVersionOf(f *testing.F) {
	f.Add("9999-999999999999-aaaaaaaa-12.avro")
	f.Add(hintFile)
	f.Fuzz(func(t *testing.T, file string) {
		if v := versionOf(file); !strings.HasPrefix(file, string(v)) || v.number() < 0 || strings.Contains(string(v), "/") {
			t.Fatalf("%q has version %q, number %d", file, v, v.number())
		}
	})
}
