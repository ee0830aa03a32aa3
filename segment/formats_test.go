package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/silt/silt/internal/golden"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func sampleRefs() []SegmentRef {
	ref := func(name string, start, end int64) SegmentRef {
		return SegmentRef{Name: name, Size: 900, FooterBytes: 300, FooterCRC: 0xfeedbeef, Span: Span{
			Start: start, End: end, Rows: 2, Bytes: 900, MinTime: -5, MaxTime: 4_102_444_800_000, MinAppend: start, MaxAppend: end,
		}}
	}
	return []SegmentRef{ref("segments/a", 10, 20), Gap(20, 1<<33), ref("segments/b", 1<<33, 1<<33+5), ref("segments/c", 1<<33+5, 1<<34)}
}

// sampleTree returns a leaf, the node above it, and a tree with that root.
func sampleTree() (leaf, node []byte, tree Tree) {
	refs := sampleRefs()
	leaf, leafRef, err := (&Manifest{ClusterID: "cluster-1", Partition: archived, Segments: refs[:3]}).Encode("manifests/leaf")
	node, root, err := (&Manifest{ClusterID: "cluster-1", Partition: archived, Manifests: []ManifestRef{must(leafRef, err)}}).Encode("manifests/root")
	return leaf, node, must(Tree{Root: &root, Newest: refs[3:]}, err)
}

func TestGoldenTreeAndManifests(t *testing.T) {
	leaf, node, want := sampleTree()
	t.Run("tree", func(t *testing.T) {
		if got := must(UnmarshalTree(golden.Check(t, "v1.tree", want.Marshal()))); !got.Equal(want) {
			t.Fatalf("got %+v", got)
		}
	})
	t.Run("node", func(t *testing.T) { golden.Check(t, "v1-node.manifest", node) })
	t.Run("leaf", func(t *testing.T) {
		ref := must(ParseManifest(*want.Root, node)).Manifests[0]
		got := must(ParseManifest(ref, golden.Check(t, "v1-leaf.manifest", leaf)))
		if !reflect.DeepEqual(got, &Manifest{ClusterID: "cluster-1", Partition: archived, Segments: sampleRefs()[:3]}) {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestGoldenKeyFilter(t *testing.T) {
	var rows []Row
	for i := range int64(100) {
		rows = append(rows, plainRow(i, fmt.Append(nil, "key-", i), nil))
	}
	golden.Check(t, "v1.filter", buildFilter(rows))
}

// The Parquet writer's bytes may change with its version, so this pins only that the file still reads.
func TestGoldenSegmentStillReads(t *testing.T) {
	data := must(os.ReadFile("testdata/v1.parquet"))
	ref := must(UnmarshalTree(must(os.ReadFile("testdata/v1.parquet.tree")))).Newest[0]
	f, rows := readSegment(t, data, ref)
	requireRows(t, rows, awkwardRows())
	offset, size := f.FiltersRange()
	filters := must(f.Filters(data[offset:][:size]))
	if g := &f.Groups[0]; f.Partition != archived || f.ClusterID != "cluster-1" || !filters.MayHold(g, []byte("k")) || filters.MayHold(g, []byte("absent")) {
		t.Fatalf("got %+v", f)
	}
}

func sealed(body []byte) []byte { return be.AppendUint32(bytes.Clone(body), checksum(body)) }

func TestEveryDamagedByteOfAManifestOrATreeIsFound(t *testing.T) {
	_, node, tree := sampleTree()
	for name, c := range map[string]struct {
		data  []byte
		parse func([]byte) error
	}{
		"manifest": {node, func(data []byte) error { _, err := ParseManifest(*tree.Root, data); return err }},
		"tree":     {tree.Marshal(), func(data []byte) error { _, err := UnmarshalTree(data); return err }},
	} {
		for i := range c.data {
			flipped := bytes.Clone(c.data)
			flipped[i] ^= 1 << (i % 8)
			if c.parse(flipped) == nil || c.parse(c.data[:max(i, 1)]) == nil {
				t.Errorf("damage at byte %d of a %s went unnoticed", i, name)
			}
		}
	}
}

func TestUnknownVersionsOfManifestsAndTreesAreNamed(t *testing.T) {
	_, node, tree := sampleTree()
	node[len(manifestMagic)+3] = 7
	node = sealed(node[:len(node)-4])
	ref, encoded := *tree.Root, tree.Marshal()
	ref.CRC, encoded[0] = checksum(node[:len(node)-4]), 7
	_, manifestErr := ParseManifest(ref, node)
	_, treeErr := UnmarshalTree(sealed(encoded[:len(encoded)-4]))
	for _, err := range []error{manifestErr, treeErr} {
		if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "version 7") {
			t.Errorf("got %v", err)
		}
	}
}

// These targets write the checksums themselves, or few inputs would get past them.

func FuzzTree(f *testing.F) {
	_, _, tree := sampleTree()
	f.Add(tree.Marshal()[:len(tree.Marshal())-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		tree, err := UnmarshalTree(sealed(body))
		if requireKnownError(t, err); err == nil && tree.Check() != nil {
			t.Fatalf("%+v was read, and can't be written", tree)
		}
	})
}

func FuzzManifest(f *testing.F) {
	leaf, node, _ := sampleTree()
	f.Add(leaf[:len(leaf)-4])
	f.Add(node[:len(node)-4])
	f.Fuzz(func(t *testing.T, body []byte) {
		var claimed Manifest
		if sections, err := splitSections(body[min(len(body), len(manifestMagic)+4):], manifestSectionList); err == nil {
			claimed.Manifests, claimed.Segments = parseList(&sections[manifestSectionList])
		}
		data := sealed(body)
		ref := claimed.ref("m", data)
		m, err := ParseManifest(ref, data)
		if requireKnownError(t, err); err != nil {
			return
		}
		for _, offset := range []int64{ref.Start, ref.Start + (ref.End-ref.Start)/2, ref.End - 1} {
			if e := m.Find(offset); offset < e.Start || offset >= e.End {
				t.Fatalf("offset %d is found in %+v", offset, e)
			}
		}
	})
}

func FuzzSegmentFooter(f *testing.F) {
	data, ref := writeSegment(f, 0, 1<<34, awkwardRows())
	f.Add(data[ref.Size-ref.FooterBytes : ref.Size-trailerBytes])
	f.Fuzz(func(t *testing.T, body []byte) {
		tail := append(binary.LittleEndian.AppendUint32(bytes.Clone(body), uint32(len(body))), parquetMagic...)
		object, claimed := append(bytes.Clone(data[:ref.Size-ref.FooterBytes]), tail...), ref
		claimed.Size, claimed.Bytes, claimed.FooterBytes, claimed.FooterCRC = int64(len(object)), int64(len(object)), int64(len(tail)), checksum(tail)
		_, err := VerifySegment(claimed, bytes.NewReader(object))
		requireKnownError(t, err)
	})
}

func FuzzSegmentIndexAndFilters(f *testing.F) {
	data, ref := writeSegment(f, 0, 1<<34, awkwardRows())
	footer, _ := readSegment(f, data, ref)
	f.Add(must(footer.encodeIndex()), buildFilter(awkwardRows()))
	f.Fuzz(func(t *testing.T, index, stored []byte) {
		footer, err := parseSegmentIndex(index)
		if requireKnownError(t, err); err != nil {
			return
		}
		footer.filtersCRC = checksum(stored)
		filters, err := footer.Filters(stored)
		requireKnownError(t, err)
		for i := range footer.Groups {
			if g := &footer.Groups[i]; footer.Find(g.Start) != i || err == nil && filters.MayHold(g, index) && g.filter.bytes == 0 {
				t.Fatalf("group %d is wrong: %v", i, g)
			}
		}
	})
}

func FuzzRowGroup(f *testing.F) {
	data, ref := writeSegment(f, 0, 1<<34, awkwardRows())
	footer, _ := readSegment(f, data, ref)
	sound := footer.Groups[0]
	at := sound.Offset
	for column, size := range sound.chunks {
		f.Add(uint8(column), data[at:][:size])
		at += size
	}
	f.Fuzz(func(t *testing.T, column uint8, chunk []byte) {
		g, group := withChunk(sound, data, int(column)%columnCount, chunk)
		rows, err := g.Decode(group)
		if requireKnownError(t, err); err == nil && int64(len(rows)) != g.Rows {
			t.Fatalf("got %d of %d rows", len(rows), g.Rows)
		}
	})
}

// A row that the writer can't read back would stop its partition's archiving for good.
func FuzzAnyRowsCanBeWritten(f *testing.F) {
	f.Add(uint64(100))
	f.Fuzz(func(t *testing.T, seed uint64) {
		rows := randomRows(seed)
		writeSegment(t, 0, rows[len(rows)-1].Offset+1, rows)
	})
}
