package metadata

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment"
)

// stock is what the bucket holds of one partition.
// Invariant: start <= archived <= flushed, and extents are contiguous up to flushed.
type stock struct {
	// archive is nil, and revision 0, until the partition is first archived or trimmed.
	archive  *storedpb.Archive
	revision int64
	tree     segment.Tree
	// extents holds the tree's and then the packs'. Only the first may begin before the start.
	extents []segment.Extent
}

// A topic keeps its stocks in shelves, so that a change to one partition copies one shelf and not
// the whole topic.
const stocksPerShelf = 64

func (t *Topic) stock(partition int32) *stock {
	return &t.shelves[partition/stocksPerShelf][partition%stocksPerShelf]
}

func (s *stock) archived() int64 { return max(s.archive.GetStart(), s.archive.GetEnd()) }

func (s *stock) flushed() int64 {
	if len(s.extents) > 0 {
		return s.extents[len(s.extents)-1].End
	}
	return s.archived()
}

// Start returns the first offset of a partition that has not been removed.
func (t *Topic) Start(partition int32) int64 { return t.stock(partition).archive.GetStart() }

// Archived returns the offset from which a partition is in packs.
func (t *Topic) Archived(partition int32) int64 { return t.stock(partition).archived() }

// Flushed returns the end of what has reached the bucket of a partition, even if it is all removed.
func (t *Topic) Flushed(partition int32) int64 { return t.stock(partition).flushed() }

// Tree returns a partition's segments. After a trim, it begins before the start for a while.
func (t *Topic) Tree(partition int32) segment.Tree { return t.stock(partition).tree }

// ListsBefore reports whether a partition's segments begin before an offset, as they do for a while after a trim.
func (t *Topic) ListsBefore(partition int32, offset int64) bool {
	span := t.Tree(partition).Span()
	return span.Start < min(offset, span.End)
}

// Archive returns a partition's record, which is nil until it is first archived or trimmed.
func (t *Topic) Archive(partition int32) *storedpb.Archive { return t.stock(partition).archive }

// Extents returns where the bucket holds a partition, from an offset on. The first may begin before that.
func (t *Topic) Extents(partition int32, from int64) []segment.Extent {
	return extentsFrom(t.stock(partition).extents, from)
}

func extentsFrom(extents []segment.Extent, from int64) []segment.Extent {
	return slices.Clip(extents[sort.Search(len(extents), func(i int) bool { return extents[i].End > from }):])
}

// ClusterIDs returns the ids that the cluster's objects may carry, its own first.
func (v *View) ClusterIDs() []string {
	return append([]string{v.Cluster.GetId()}, v.Cluster.GetAncestors()...)
}

// Spent reports whether every range of a pack is archived, removed or of a deleted topic. That never ceases to hold.
func (v *View) Spent(pack *storedpb.Pack) bool {
	for _, ranges := range pack.GetTopics() {
		t := v.Topics[ranges.GetTopicId()]
		for i, p := range ranges.GetPartitions() {
			if t != nil && (p >= t.Partitions() || ranges.GetStarts()[i]+ranges.GetLengths()[i] > t.Archived(p)) {
				return false
			}
		}
	}
	return true
}

// grow gives a topic that the edit owns a stock for each partition.
func (t *Topic) grow() {
	for i := 0; i*stocksPerShelf < int(t.Partitions()); i++ {
		if i == len(t.shelves) {
			t.shelves = append(t.shelves, nil)
		}
		if lack := min(stocksPerShelf, int(t.Partitions())-i*stocksPerShelf) - len(t.shelves[i]); lack > 0 {
			t.shelves[i] = slices.Concat(t.shelves[i], make([]stock, lack))
		}
	}
}

// ownStock returns a stock that may be changed, of a topic that the edit owns.
func (e *edit) ownStock(t *Topic, partition int32) *stock {
	if shelf := &t.shelves[partition/stocksPerShelf]; !e.copiedShelves[&(*shelf)[0]] {
		*shelf = slices.Clone(*shelf)
		e.copiedShelves[&(*shelf)[0]] = true
	}
	return t.stock(partition)
}

// ownPacks returns the packs, which views otherwise share, for changing.
func (e *edit) ownPacks() map[string]*storedpb.Pack {
	if !e.copiedPacks {
		e.Packs, e.copiedPacks = maps.Clone(e.Packs), true
	}
	return e.Packs
}

func (e *edit) putArchive(archive *storedpb.Archive, revision int64) error {
	t, p := e.own(archive.GetTopicId()), archive.GetPartition()
	if t == nil {
		return nil
	}
	if p < 0 || p >= t.Partitions() {
		return errors.New("the topic has no such partition")
	}
	tree, extents, err := openArchive(archive)
	if err != nil {
		return err
	}
	s := e.ownStock(t, p)
	if archive.GetStart() < s.archive.GetStart() || archive.GetEnd() < s.archive.GetEnd() {
		return errors.New("its offsets went back")
	}
	s.archive, s.revision, s.tree = archive, revision, tree
	inTree := len(extents)
	if s.extents = slices.Concat(extents, extentsFrom(s.extents, s.archived())); len(s.extents) > inTree {
		s.extents[inTree].Start = s.archived()
	}
	return nil
}

// openArchive returns a record's tree, and those of its extents that reach past the start.
func openArchive(archive *storedpb.Archive) (tree segment.Tree, extents []segment.Extent, err error) {
	if len(archive.GetTree()) > 0 {
		if tree, err = segment.UnmarshalTree(archive.GetTree()); err != nil {
			return tree, nil, err
		}
	}
	next := archive.GetStart()
	extents = extentsFrom(tree.Extents(), next)
	for i, extent := range extents {
		if extent.Start > next || i > 0 && extent.Start != next {
			return tree, nil, fmt.Errorf("its segments go on at offset %d, not %d", extent.Start, next)
		}
		next = extent.End
	}
	if next != max(archive.GetStart(), archive.GetEnd()) {
		return tree, nil, fmt.Errorf("its segments end at offset %d, not %d", next, archive.GetEnd())
	}
	return tree, extents, nil
}

// packExtent is one range of a pack.
type packExtent struct {
	topic     *Topic
	partition int32
	segment.Extent
}

// addPacks takes packs in any order.
func (e *edit) addPacks(packs []*storedpb.Pack) error {
	var early []packExtent
	for _, pack := range packs {
		ref := PackRef(pack.GetObject())
		for _, ranges := range pack.GetTopics() {
			t, n := e.own(ranges.GetTopicId()), len(ranges.GetPartitions())
			outside := slices.ContainsFunc(ranges.GetPartitions(), func(p int32) bool { return p < 0 || t != nil && p >= t.Partitions() })
			if outside || len(ranges.GetStarts()) != n || len(ranges.GetLengths()) != n || len(ranges.GetMaxTimes()) != n || len(ranges.GetBytes()) != n {
				return fmt.Errorf("etcd's record of %s is wrong: its ranges don't add up", ref.Name)
			}
			if t == nil {
				continue
			}
			for i, p := range ranges.GetPartitions() {
				start := ranges.GetStarts()[i]
				x := packExtent{t, p, segment.Extent{
					Start: start, End: start + ranges.GetLengths()[i], Bytes: ranges.GetBytes()[i], Pack: &ref,
					MaxTime: pack.GetTime() + ranges.GetMaxTimes()[i], MaxAppend: pack.GetTime(),
				}}
				if x.End < x.Start {
					return fmt.Errorf("etcd's record of %s is wrong: its range of partition %d of topic %q ends before it starts", ref.Name, p, t.GetName())
				}
				if !e.addExtent(x) {
					early = append(early, x)
				}
			}
		}
	}
	slices.SortFunc(early, func(a, b packExtent) int { return cmp.Compare(a.Start, b.Start) })
	for _, x := range early {
		if !e.addExtent(x) {
			return fmt.Errorf("etcd's record of %s is wrong: offset %d of partition %d of topic %q doesn't follow what was flushed before",
				x.Pack.Name, x.Start, x.partition, x.topic.GetName())
		}
	}
	return nil
}

// addExtent reports false if the range doesn't follow what its partition has.
func (e *edit) addExtent(x packExtent) bool {
	s := x.topic.stock(x.partition)
	if x.End <= s.archived() {
		return true
	}
	if x.Start = max(x.Start, s.archived()); x.Start != s.flushed() {
		return false
	}
	s = e.ownStock(x.topic, x.partition)
	s.extents = append(s.extents, x.Extent)
	return true
}

// wentBack returns a partition of which next knows less than t does.
func (t *Topic) wentBack(next *Topic) (partition int32, found bool) {
	for i, shelf := range t.shelves {
		if i >= len(next.shelves) || len(next.shelves[i]) < len(shelf) {
			return next.Partitions(), true
		}
		if &shelf[0] == &next.shelves[i][0] {
			continue
		}
		for j := range shelf {
			was, now := &shelf[j], &next.shelves[i][j]
			if now.archive.GetVersion() < was.archive.GetVersion() || now.archive.GetStart() < was.archive.GetStart() || now.flushed() < was.flushed() {
				return int32(i*stocksPerShelf + j), true
			}
		}
	}
	return 0, false
}
