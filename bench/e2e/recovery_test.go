//go:build integration

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/silt/silt/bench/internal/rig"
)

func TestRestoreBringsBackTopicsRecordsAndCursors(t *testing.T) {
	ctx, f := t.Context(), fill(t)
	run(t, f.Agents[0], "topic", "create", "empty", "--partitions", "2", "--retention", "7d", "--compact")
	topics := run(t, f.Agents[0], "topic", "ls", "--json")
	run(t, f.Agents[0], "archive", "flush", topic)

	f.KillAll()
	f.Etcd.Kill()
	for _, a := range f.Agents {
		must(t, a.Wipe())
	}
	must(t, os.RemoveAll(filepath.Join(filepath.Dir(f.Agents[0].Dir), "etcd", "data")))
	must(t, f.Etcd.Restart(ctx))

	t.Log(newTerminal(t, f.Cluster, rig.Location).bash(`silt restore --bucket "$BUCKET" --yes --etcd ` + f.Etcd.URL))
	must(t, f.StartAll(ctx))
	if got := run(t, f.Agents[1], "topic", "ls", "--json"); got != topics {
		t.Errorf("the topics are %s, and were %s", got, topics)
	}
	f.requireAllServed(t)

	_, err := try(ctx, f.Agents[0], strings.NewReader(f.lines[0]), "produce", topic, "--format", "jsonl", "--key-field", keyField)
	must(t, err)
	if got := run(t, f.Agents[2], "consume", topic, "--group", "old"); got != f.lines[0]+"\n" {
		t.Errorf("after the restore the group got %q", got)
	}
}

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// holds looks for text in data, and in every zstd frame in it, however deep. It knows none of
// Silt's formats, so it also sees what their readers would skip.
func holds(decoder *zstd.Decoder, data []byte, text string) bool {
	for rest := data; ; rest = rest[1:] {
		i := bytes.Index(rest, zstdMagic)
		if i < 0 {
			return bytes.Contains(data, []byte(text))
		}
		rest = rest[i:]
		if decoder.Reset(bytes.NewReader(rest)) != nil {
			continue
		}
		inner, _ := io.ReadAll(decoder) // It fails at whatever follows the frame.
		if holds(decoder, inner, text) {
			return true
		}
	}
}

// places returns the kinds of place that hold text: "disk", or a folder of the bucket.
func places(t *testing.T, c *rig.Cluster, text string) []string {
	t.Helper()
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1))
	must(t, err)
	defer decoder.Close()
	found := map[string]bool{}
	for _, a := range c.Agents {
		must(t, filepath.WalkDir(a.Dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := os.ReadFile(path)
			found["disk"] = found["disk"] || holds(decoder, data, text)
			return err
		}))
	}
	store, err := c.Store()
	must(t, err)
	for object, err := range store.List(t.Context(), "") {
		must(t, err)
		data, err := store.Get(t.Context(), object.Name, object.Size)
		must(t, err)
		folder, _, _ := strings.Cut(object.Name, "/")
		found[folder] = found[folder] || holds(decoder, data, text)
	}
	maps.DeleteFunc(found, func(_ string, holds bool) bool { return !holds })
	return slices.Sorted(maps.Keys(found))
}

// frozenPlaces keeps the agents from changing files during the search.
func frozenPlaces(t *testing.T, c *rig.Cluster, text string) string {
	t.Helper()
	for _, a := range c.Agents {
		a.Freeze()
		defer a.Thaw()
	}
	return fmt.Sprint(places(t, c, text))
}

func TestEraseLeavesTheKeysValuesInNoObjectAndNoJournal(t *testing.T) {
	const key, secret, other = "person-7f3a91", "secret-c2e8b5d4", "public-90a1d6f7"
	c := startWithTopic(t, "--flush-interval", "1h")
	via := c.Agents[0]
	run(t, via, "topic", "create", "bystander")
	write := func(tier string) {
		var text strings.Builder
		for i := range 200 {
			fmt.Fprintf(&text, `{"properties":{"net":%q},"note":"%s-%s-%d"}`+"\n", key, secret, tier, i)
			fmt.Fprintf(&text, `{"properties":{"net":"n%d"},"note":"%s-%s-%d"}`+"\n", i, other, tier, i)
		}
		_, err := try(t.Context(), via, strings.NewReader(text.String()), "produce", topic, "--format", "jsonl", "--key-field", keyField)
		must(t, err)
		_, err = try(t.Context(), via, strings.NewReader(tier), "produce", "bystander", "--key", "someone")
		must(t, err)
	}
	write("segment")
	run(t, via, "archive", "flush", topic)
	write("pack")
	run(t, via, "cluster", "flush")
	write("journal")
	var before []string
	for _, a := range c.Agents { // It fills their caches.
		before = parseStored(t, run(t, a, "read", topic, "--json"))
	}
	if got := frozenPlaces(t, c, secret); got != "[disk packs segments]" {
		t.Fatalf("before the erasure, the search finds the values in %s", got)
	}

	t.Log(run(t, via, "erase", topic, "--key", key, "--yes"))

	for _, text := range []string{secret, key} {
		if got := frozenPlaces(t, c, text); got != "[]" {
			t.Errorf("%s is still in %s", text, got)
		}
	}
	if got := frozenPlaces(t, c, other); !strings.Contains(got, "segments") {
		t.Errorf("the search finds the other values only in %s", got)
	}
	kept := slices.DeleteFunc(before, func(record string) bool { return strings.Contains(record, secret) })
	for _, a := range c.Agents {
		requireSameStored(t, a.Name, parseStored(t, run(t, a, "read", topic, "--json")), kept)
	}
	if got := run(t, via, "read", "bystander"); got != "segment\npack\njournal\n" {
		t.Errorf("another topic now holds %q", got)
	}
}

func TestALostSegmentIsNamedAndOtherPartitionsGoOn(t *testing.T) {
	ctx, f := t.Context(), fill(t)
	run(t, f.Agents[0], "archive", "flush", topic)
	term := newTerminal(t, f.Cluster, rig.Location)
	var lost struct {
		URL        string
		Partition  int32
		Start, End int64
	}
	must(t, json.Unmarshal([]byte(splitLines(term.bash("silt archive files quakes --json"))[0]), &lost))
	name := strings.TrimPrefix(lost.URL, rig.Location+"/")
	store, err := f.Store()
	must(t, err)
	must(t, store.Delete(ctx, name))
	must(t, f.ReplaceAll(ctx))

	others := slices.DeleteFunc(f.records, func(record string) bool { return strings.HasPrefix(record, fmt.Sprintf("%05d:", lost.Partition)) })
	for line, records := range map[string][]string{
		"read quakes --json": others, `read quakes --json --bucket "$BUCKET"`: others, "consume quakes --json --group new": others,
		"archive verify quakes >&2": nil, "export quakes --out all.parquet": nil,
	} {
		got := term.bash("status=0; { silt " + line + "; } 2>errors || status=$?; test $status = 1")
		requireSameStored(t, line, parseStored(t, got), records)
		complaint := term.bash("cat errors")
		if offsets := fmt.Sprintf("%d to %d", lost.Start, lost.End-1); !strings.Contains(complaint, name) || !strings.Contains(complaint, offsets) {
			t.Errorf("silt %s doesn't name %s and offsets %s:\n%s", line, name, offsets, complaint)
		}
	}
}
