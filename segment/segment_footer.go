package segment

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"sort"
	"strconv"
)

// A segment's footer is Parquet's. Its key-value metadata has the version, and under indexKey, in
// base64, what Silt reads by. Row groups are adjacent, in offsets and in bytes, and the key filters
// follow the last.
//
//	index:   | section ... |
//	owner:   | topic id 16 | partition | cluster id |
//	groups:  | start | count | group ... |
//	group:   | span | raw bytes | header slots | chunk bytes, for each column | filter bytes | crc 4 |
//	filters: | crc 4 |
const (
	segmentVersion = 1
	versionKey     = "silt.version"
	indexKey       = "silt.index"

	segmentSectionOwner   = 1
	segmentSectionGroups  = 2
	segmentSectionFilters = 3

	parquetMagic = "PAR1"
	trailerBytes = 4 + 4 // The metadata's length, little-endian, and the magic.

	minGroupBytes = 7 + 2 + columnCount + 1 + 4
	// Far above what the writer makes: a group takes about 2 KiB.
	maxFooterBytes = 64 << 20
)

// Footer says what a segment holds and where. It is read-only.
type Footer struct {
	ClusterID string
	Partition Partition
	Groups    []Group // At least one. Together they cover the segment's offsets.

	filtersCRC uint32
}

// Group locates a row group, the unit that is checksummed and so the least that can be read. Its
// Bytes are its size in the object.
type Group struct {
	Span
	Offset   int64
	RawBytes int64 // About what its rows take as uncompressed batches, and no less than their Size.

	headerSlots int64 // One for each header, and one for each row that has none.
	chunks      [columnCount]int64
	filter      window
	crc         uint32
}

// Find returns the index of the group that covers offset, which the segment must cover.
func (f *Footer) Find(offset int64) int {
	return sort.Search(len(f.Groups)-1, func(i int) bool { return f.Groups[i].End > offset })
}

// FiltersRange locates the key filters in the segment. Their size is 0 if no row has a key.
func (f *Footer) FiltersRange() (offset, size int64) {
	last := &f.Groups[len(f.Groups)-1]
	return last.Offset + last.Bytes, last.filter.end()
}

// Filters checks the bytes of FiltersRange. The result aliases them.
func (f *Footer) Filters(data []byte) (*Filters, error) {
	if offset, size := f.FiltersRange(); int64(len(data)) != size || checksum(data) != f.filtersCRC {
		return nil, corrupt("the key filters at bytes %d to %d fail their checksum", offset, offset+size)
	}
	return &Filters{data}, nil
}

// Check reports whether data is this group, undamaged.
func (g *Group) Check(data []byte) error {
	if int64(len(data)) != g.Bytes || checksum(data) != g.crc {
		return corrupt("%v fails its checksum", g)
	}
	return nil
}

func (g *Group) String() string {
	return fmt.Sprintf("the row group of offsets %d to %d, at bytes %d to %d,", g.Start, g.End-1, g.Offset, g.Offset+g.Bytes)
}

// span sums up the groups of a segment of size bytes.
func (f *Footer) span(size int64) (s Span) {
	for i := range f.Groups {
		s = s.Join(f.Groups[i].Span)
	}
	s.Bytes = size
	return s
}

func (f *Footer) encodeIndex() ([]byte, error) {
	owner, err := appendOwner(nil, f.ClusterID, f.Partition)
	if err != nil {
		return nil, err
	}
	var c chain
	groups := appendUvarints(nil, f.Groups[0].Start, int64(len(f.Groups)))
	for i := range f.Groups {
		g := &f.Groups[i]
		groups = appendUvarints(appendUvarints(c.appendSpan(groups, g.Span), g.RawBytes, g.headerSlots), g.chunks[:]...)
		groups = be.AppendUint32(appendUvarints(groups, int64(g.filter.bytes)), g.crc)
	}
	out := appendSection(nil, segmentSectionOwner, flagMustUnderstand, owner)
	out = appendSection(out, segmentSectionGroups, flagMustUnderstand, groups)
	return appendSection(out, segmentSectionFilters, flagMustUnderstand, be.AppendUint32(nil, f.filtersCRC)), nil
}

// Check reports whether the reference's sizes could be a segment's, before memory is spent on them.
func (r SegmentRef) Check() error {
	if r.FooterBytes <= trailerBytes || r.FooterBytes > min(r.Size, maxFooterBytes) {
		return corrupt("an object of %d bytes can't have a footer of %d", r.Size, r.FooterBytes)
	}
	return nil
}

// ParseSegmentFooter checks and decodes the last ref.FooterBytes of a segment. The footer doesn't
// alias tail.
func ParseSegmentFooter(ref SegmentRef, tail []byte) (*Footer, error) {
	if err := ref.Check(); err != nil {
		return nil, err
	}
	if int64(len(tail)) != ref.FooterBytes || checksum(tail) != ref.FooterCRC {
		return nil, corrupt("its footer fails its checksum")
	}
	body, trailer := tail[:len(tail)-trailerBytes], tail[len(tail)-trailerBytes:]
	if int(binary.LittleEndian.Uint32(trailer)) != len(body) || string(trailer[4:]) != parquetMagic {
		return nil, corrupt("it doesn't end with a Parquet footer")
	}
	values, err := footerValues(body)
	if err != nil {
		return nil, corrupt("its footer: %v", err)
	}
	if version, ok := values[versionKey]; !ok {
		return nil, corrupt("its footer has no %s", versionKey)
	} else if version != strconv.Itoa(segmentVersion) {
		return nil, unsupported("it has format version %q, and this build reads version %d", version, segmentVersion)
	}
	index, err := base64.StdEncoding.DecodeString(values[indexKey])
	if err != nil {
		return nil, corrupt("its index: %v", err)
	}
	f, err := parseSegmentIndex(index)
	if err != nil {
		return nil, err
	}
	if offset, size := f.FiltersRange(); offset+size != ref.Size-ref.FooterBytes || f.span(ref.Size) != ref.Span {
		return nil, corrupt("its row groups don't add up to the segment that was committed")
	}
	return f, nil
}

func parseSegmentIndex(index []byte) (*Footer, error) {
	sections, err := splitSections(index, segmentSectionFilters)
	if err != nil {
		return nil, err
	}
	f := &Footer{Groups: parseGroups(&sections[segmentSectionGroups]), filtersCRC: sections[segmentSectionFilters].uint32()}
	f.ClusterID, f.Partition = parseOwner(&sections[segmentSectionOwner])
	if err := checkConsumed(sections); err != nil {
		return nil, err
	}
	return f, nil
}

func parseGroups(f *fields) []Group {
	c := chain{offset: f.upTo(math.MaxInt64)}
	groups := make([]Group, f.count(minGroupBytes))
	offset, filters := int64(len(parquetMagic)), int64(0)
	for i := range groups {
		g := &groups[i]
		g.Span, g.Offset = c.span(f), offset
		g.RawBytes = f.upTo(groupRawBytes + maxRowRawBytes)
		g.headerSlots = f.upTo(g.RawBytes / headerRawBytes)
		for column := range g.chunks {
			g.chunks[column] = f.upTo(maxPartBytes)
			offset += g.chunks[column]
		}
		g.filter = window{at: uint32(filters), bytes: uint32(f.upTo(math.MaxInt32 - filters))}
		g.crc, filters = f.uint32(), g.filter.end()
		if g.Rows == 0 || g.Rows > min(g.RawBytes/rowRawBytes, g.headerSlots) || g.Bytes != offset-g.Offset {
			f.fail()
		}
	}
	if len(groups) == 0 {
		f.fail()
	}
	return groups
}

// VerifySegment reads all of the segment that ref names, and checks every byte and every row.
func VerifySegment(ref SegmentRef, object io.ReaderAt) (*Footer, error) {
	var buf []byte
	read := func(offset, size int64) ([]byte, error) {
		if int64(cap(buf)) < size {
			buf = make([]byte, size)
		}
		if n, err := object.ReadAt(buf[:size], offset); int64(n) < size && err == io.EOF {
			return nil, corrupt("it is shorter than its %d bytes", ref.Size)
		} else if int64(n) < size {
			return nil, err
		}
		return buf[:size], nil
	}
	if err := ref.Check(); err != nil {
		return nil, err
	}
	data, err := read(ref.Size-ref.FooterBytes, ref.FooterBytes)
	if err != nil {
		return nil, err
	}
	f, err := ParseSegmentFooter(ref, data)
	if err != nil {
		return nil, err
	}
	if data, err = read(0, int64(len(parquetMagic))); err != nil {
		return nil, err
	} else if string(data) != parquetMagic {
		return nil, corrupt("it doesn't begin with %q", parquetMagic)
	}
	for i := range f.Groups {
		if data, err = read(f.Groups[i].Offset, f.Groups[i].Bytes); err == nil {
			_, err = f.Groups[i].Decode(data)
		}
		if err != nil {
			return nil, err
		}
	}
	if data, err = read(f.FiltersRange()); err == nil {
		_, err = f.Filters(data)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}
