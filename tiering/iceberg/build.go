package iceberg

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/tree"
)

// Iceberg's manifest list is flat and is written whole, so manifests are few and large: about one
// for 4,000 segments. What changes most has small ones of its own.
const (
	// One manifest lists the newest segments of this many partitions.
	partitionsPerTail = 256
	// One manifest lists the segments of a run of a tree's leaves.
	usualLeaves, maxLeaves = 16, 64

	concurrentParts = 8
)

// build is one attempt at one version of a table.
type build struct {
	store   bucket.Store
	trees   *tree.Trees
	topic   *metadata.Topic
	version version
	folder  *folder

	// reusable holds the manifests that are in the bucket already, by digest.
	reusable map[string]*storedpb.TableManifest
	files    atomic.Int64

	mu      sync.Mutex
	written []*storedpb.TableManifest
}

// part is what is under the root of partition first, or else the newest segments of the partitions up to limit.
type part struct {
	digest       []byte
	root         *segment.ManifestRef
	first, limit int32
}

// Objects are immutable and uniquely named, so their names stand for their contents. The bucket's
// URL counts too, since Iceberg's paths are absolute.
func (b *build) digest(of avro) []byte {
	sum := sha256.Sum256(of.text(b.store.URL("")))
	return sum[:16]
}

// describe adds a manifest of a partition's tree to what a digest is of.
func (b *build) describe(of avro, partition int32, ref *segment.ManifestRef) avro {
	return of.text(ref.Name).long(max(ref.Start, b.topic.Start(partition)))
}

// listed reports whether a segment has an object that is still part of its partition.
func (b *build) listed(partition int32, ref *segment.SegmentRef) bool {
	return ref.Name != "" && ref.End > b.topic.Start(partition)
}

// plan divides the table into parts, and returns the digest of them all. It does no I/O.
func (b *build) plan() (parts []part, digest []byte) {
	var all avro
	for first := int32(0); first < b.topic.Partitions(); first += partitionsPerTail {
		limit, tail := min(first+partitionsPerTail, b.topic.Partitions()), avro(nil)
		for p := first; p < limit; p++ {
			t := b.topic.Tree(p)
			if t.Root != nil {
				parts = append(parts, part{digest: b.digest(b.describe(nil, p, t.Root)), root: t.Root, first: p})
			}
			for i := range t.Newest {
				if b.listed(p, &t.Newest[i]) {
					tail = tail.text(t.Newest[i].Name)
				}
			}
		}
		if len(tail) > 0 {
			parts = append(parts, part{digest: b.digest(tail), first: first, limit: limit})
		}
	}
	for _, p := range parts {
		all = append(all, p.digest...)
	}
	return parts, b.digest(all)
}

// makeParts writes the manifests that neither the previous version nor a failed attempt has.
func (b *build) makeParts(ctx context.Context, parts []part, previous *storedpb.TableIndex, spare []*storedpb.TableManifest) ([]*storedpb.TablePart, error) {
	whole, known := map[string]*storedpb.TablePart{}, slices.Clone(spare)
	for _, p := range previous.GetParts() {
		if known = append(known, p.GetManifests()...); !slices.ContainsFunc(p.GetManifests(), b.folder.lacks) {
			whole[string(p.GetDigest())] = p
		}
	}
	b.reusable = map[string]*storedpb.TableManifest{}
	for _, m := range slices.DeleteFunc(known, b.folder.lacks) {
		b.reusable[string(m.GetDigest())] = m
	}
	made := make([]*storedpb.TablePart, len(parts))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(concurrentParts)
	for i, p := range parts {
		if made[i] = whole[string(p.digest)]; made[i] != nil {
			continue
		}
		made[i] = &storedpb.TablePart{Digest: p.digest}
		group.Go(func() (err error) {
			if p.root == nil {
				made[i].Manifests, err = b.makeTail(ctx, p)
			} else {
				made[i].Manifests, err = b.makeRuns(ctx, p)
			}
			return err
		})
	}
	return made, group.Wait()
}

// stillSpare returns what the next attempt can use of this one, and of those before it.
func (b *build) stillSpare(earlier []*storedpb.TableManifest) []*storedpb.TableManifest {
	return append(slices.DeleteFunc(earlier, b.folder.lacks), b.written...)
}

func (b *build) makeTail(ctx context.Context, p part) ([]*storedpb.TableManifest, error) {
	m, err := b.makeManifest(ctx, p.digest, func(m *manifest) error {
		for index := p.first; index < p.limit; index++ {
			b.addAll(m, index, b.topic.Tree(index).Newest)
		}
		return nil
	})
	return []*storedpb.TableManifest{m}, err
}

func (b *build) makeRuns(ctx context.Context, p part) (made []*storedpb.TableManifest, _ error) {
	partition := segment.Partition{Topic: b.topic.GetId(), Index: p.first}
	leaves, err := b.leaves(ctx, partition, nil, *p.root)
	if err != nil {
		return nil, err
	}
	for _, run := range cutRuns(leaves) {
		var of avro
		for i := range run {
			of = b.describe(of, p.first, &run[i])
		}
		m, err := b.makeManifest(ctx, b.digest(of), func(m *manifest) error {
			for _, ref := range run {
				leaf, err := b.trees.Manifest(ctx, partition, ref)
				if err != nil {
					return err
				}
				b.addAll(m, p.first, leaf.Segments)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		made = append(made, m)
	}
	return made, nil
}

// leaves appends the leaves under ref that reach past the partition's start. It reads none of them.
func (b *build) leaves(ctx context.Context, p segment.Partition, found []segment.ManifestRef, ref segment.ManifestRef) ([]segment.ManifestRef, error) {
	if ref.End <= b.topic.Start(p.Index) {
		return found, nil
	} else if ref.Height == 0 {
		return append(found, ref), nil
	}
	node, err := b.trees.Manifest(ctx, p, ref)
	for i := 0; err == nil && i < len(node.Manifests); i++ {
		found, err = b.leaves(ctx, p, found, node.Manifests[i])
	}
	return found, err
}

// cutRuns cuts by each leaf's own offset, so that a change to one run seldom moves another. The
// first and the last leaf stand alone, since retention and appends change them all the time.
func cutRuns(leaves []segment.ManifestRef) (runs [][]segment.ManifestRef) {
	from := 0
	for i := 1; i <= len(leaves); i++ {
		if i == 1 || i >= len(leaves)-1 || i-from == maxLeaves ||
			xxhash.Sum64(binary.BigEndian.AppendUint64(nil, uint64(leaves[i].Start)))%usualLeaves == 0 {
			runs, from = append(runs, leaves[from:i]), i
		}
	}
	return runs
}

func (b *build) addAll(m *manifest, partition int32, refs []segment.SegmentRef) {
	for i := range refs {
		if b.listed(partition, &refs[i]) {
			m.add(b.store.URL(refs[i].Name), partition, &refs[i])
		}
	}
}

// makeManifest returns the manifest with a digest. Unless there is one, it writes what fill lists.
func (b *build) makeManifest(ctx context.Context, digest []byte, fill func(*manifest) error) (*storedpb.TableManifest, error) {
	if m := b.reusable[string(digest)]; m != nil {
		return m, nil
	}
	m := manifest{TableManifest: &storedpb.TableManifest{Digest: digest, Number: b.version.number()}}
	if err := fill(&m); err != nil || m.Files == 0 {
		return m.TableManifest, err
	}
	data, err := m.encode()
	if err != nil {
		return nil, err
	}
	m.Name, m.Size = fmt.Sprintf("%s-%d.avro", b.version, b.files.Add(1)), int64(len(data))
	if err := b.put(ctx, m.Name, data); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.written = append(b.written, m.TableManifest)
	return m.TableManifest, nil
}
