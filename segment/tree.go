package segment

import (
	"errors"
	"slices"
)

// Tree is a partition's archive: the root of its manifests, if it has any, and then the segments
// that are in no manifest yet. Together they cover contiguous offsets. The zero Tree is empty.
type Tree struct {
	Root   *ManifestRef
	Newest []SegmentRef
}

// The CRC-32C covers what precedes it.
//
//	| version 1 | section ... | crc 4 |
const (
	treeVersion = 1

	treeSectionList = 1
)

func (t Tree) roots() []ManifestRef {
	if t.Root == nil {
		return nil
	}
	return []ManifestRef{*t.Root}
}

// Span sums up the whole tree.
func (t Tree) Span() Span { return spanOf(t.roots(), t.Newest) }

// Equal reports whether two trees name the same objects.
func (t Tree) Equal(u Tree) bool {
	return slices.Equal(t.roots(), u.roots()) && slices.Equal(t.Newest, u.Newest)
}

// Extents returns the root's extent and those of the newest segments. They point into the tree.
func (t Tree) Extents() []Extent {
	extents := make([]Extent, 0, 1+len(t.Newest))
	if t.Root != nil {
		extents = append(extents, t.Root.Extent())
	}
	for i := range t.Newest {
		extents = append(extents, t.Newest[i].Extent())
	}
	return extents
}

// Check reports whether the tree is contiguous and well formed, so that UnmarshalTree would give
// it back. Package tree returns no other.
func (t Tree) Check() error {
	if back, err := UnmarshalTree(t.Marshal()); err != nil || !back.Equal(t) {
		return errors.New("the segments are not well formed and contiguous")
	}
	return nil
}

// Marshal encodes a tree that passes Check. An empty tree takes no bytes.
func (t Tree) Marshal() []byte {
	if t.Root == nil && len(t.Newest) == 0 {
		return nil
	}
	out := appendSection([]byte{treeVersion}, treeSectionList, flagMustUnderstand, appendList(nil, t.roots(), t.Newest))
	return be.AppendUint32(out, checksum(out))
}

// UnmarshalTree decodes what Marshal returned. The tree doesn't alias data.
func UnmarshalTree(data []byte) (Tree, error) {
	body := len(data) - 4
	switch {
	case len(data) == 0:
		return Tree{}, nil
	case data[0] != treeVersion:
		return Tree{}, unsupported("the list of segments has format version %d, and this build reads version %d", data[0], treeVersion)
	case body < 1 || checksum(data[:body]) != be.Uint32(data[body:]):
		return Tree{}, corrupt("the list of segments fails its checksum")
	}
	sections, err := splitSections(data[1:body], treeSectionList)
	if err != nil {
		return Tree{}, err
	}
	roots, newest := parseList(&sections[treeSectionList])
	if err := checkConsumed(sections); err != nil {
		return Tree{}, err
	}
	if len(roots) > 1 {
		return Tree{}, corrupt("the list of segments has %d roots", len(roots))
	}
	t := Tree{Newest: newest}
	if len(roots) == 1 {
		t.Root = &roots[0]
	}
	return t, nil
}
