package segment

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/google/uuid"
)

// Manifest is a node of a partition's tree. A leaf lists segments, and any other node lists
// manifests of one height; either way they cover contiguous offsets.
type Manifest struct {
	ClusterID string
	Partition Partition
	Manifests []ManifestRef
	Segments  []SegmentRef
}

// The CRC-32C covers what precedes it, and is the one that a ManifestRef holds.
//
//	| "SILTMANI" | version 4 | section ... | crc 4 |
//	owner: | topic id 16 | partition | cluster id |
const (
	manifestMagic   = "SILTMANI"
	manifestVersion = 1

	manifestSectionOwner = 1
	manifestSectionList  = 2

	maxManifestBytes = 4 << 20
)

// Encode returns the manifest's bytes, and its reference once it is stored under name.
func (m *Manifest) Encode(name string) ([]byte, ManifestRef, error) {
	owner, err := appendOwner(nil, m.ClusterID, m.Partition)
	if err != nil {
		return nil, ManifestRef{}, fmt.Errorf("build manifest: %w", err)
	}
	out := be.AppendUint32([]byte(manifestMagic), manifestVersion)
	out = appendSection(out, manifestSectionOwner, flagMustUnderstand, owner)
	out = appendSection(out, manifestSectionList, flagMustUnderstand, appendList(nil, m.Manifests, m.Segments))
	out = be.AppendUint32(out, checksum(out))
	ref := m.ref(name, out)
	// The manifests that it replaces are deleted on its strength, so prove first that it can be read.
	back, err := ParseManifest(ref, out)
	if err == nil && (!slices.Equal(back.Manifests, m.Manifests) || !slices.Equal(back.Segments, m.Segments)) {
		err = errors.New("its entries are not contiguous")
	}
	if err != nil {
		return nil, ManifestRef{}, fmt.Errorf("build manifest of %v: %w", m.Partition, err)
	}
	return out, ref, nil
}

func (m *Manifest) ref(name string, data []byte) ManifestRef {
	ref := ManifestRef{
		Name: name, Size: int64(len(data)), CRC: be.Uint32(data[len(data)-4:]),
		Segments: int64(len(m.Segments)), Span: spanOf(m.Manifests, m.Segments),
	}
	for _, child := range m.Manifests {
		ref.Height, ref.Segments = child.Height+1, ref.Segments+child.Segments
	}
	return ref
}

// Check reports whether the reference's size could be a manifest's, before memory is spent on it.
func (r ManifestRef) Check() error {
	if r.Size < int64(len(manifestMagic))+4+4 || r.Size > maxManifestBytes {
		return corrupt("a manifest can't have %d bytes", r.Size)
	}
	return nil
}

// ParseManifest checks and decodes the manifest that ref names. It doesn't alias data.
func ParseManifest(ref ManifestRef, data []byte) (*Manifest, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	if int64(len(data)) != ref.Size || checksum(data[:len(data)-4]) != ref.CRC {
		return nil, corrupt("the manifest fails its checksum")
	}
	f := fields{data: data[:len(data)-4]}
	if string(f.take(int64(len(manifestMagic)))) != manifestMagic {
		return nil, corrupt("it doesn't begin with %q", manifestMagic)
	}
	if version := f.uint32(); version != manifestVersion {
		return nil, unsupported("the manifest has format version %d, and this build reads version %d", version, manifestVersion)
	}
	sections, err := splitSections(f.data, manifestSectionList)
	if err != nil {
		return nil, err
	}
	m := &Manifest{}
	m.ClusterID, m.Partition = parseOwner(&sections[manifestSectionOwner])
	m.Manifests, m.Segments = parseList(&sections[manifestSectionList])
	if err := checkConsumed(sections); err != nil {
		return nil, err
	}
	uneven := slices.ContainsFunc(m.Manifests, func(child ManifestRef) bool { return child.Height != ref.Height-1 })
	if uneven || (len(m.Manifests) == 0) == (len(m.Segments) == 0) || m.ref(ref.Name, data) != ref {
		return nil, corrupt("the manifest's entries don't add up to its reference")
	}
	return m, nil
}

// Find returns the entry that covers offset, which the manifest must cover.
func (m *Manifest) Find(offset int64) Extent {
	if len(m.Manifests) > 0 {
		return m.Manifests[sort.Search(len(m.Manifests)-1, func(i int) bool { return m.Manifests[i].End > offset })].Extent()
	}
	return m.Segments[sort.Search(len(m.Segments)-1, func(i int) bool { return m.Segments[i].End > offset })].Extent()
}

func appendOwner(dst []byte, clusterID string, p Partition) ([]byte, error) {
	id, err := uuid.Parse(p.Topic)
	if err != nil || id.String() != p.Topic || p.Index < 0 {
		return nil, fmt.Errorf("%v needs a canonical UUID and a number that is not negative", p)
	}
	return append(appendUvarints(append(dst, id[:]...), int64(p.Index)), clusterID...), nil
}

func parseOwner(f *fields) (clusterID string, p Partition) {
	var id uuid.UUID
	copy(id[:], f.take(int64(len(id))))
	p = Partition{id.String(), int32(f.upTo(math.MaxInt32))}
	return string(f.take(int64(len(f.data)))), p
}
