package segment

import (
	"encoding/binary"
	"math"
)

// Manifests and trees list references, each coded against the one before, which it must directly
// follow. Numbers are unsigned varints, and times are zigzag varints less the previous time.
//
//	span:     | end - start | rows | bytes | min time | max time | min append | max append |
//	name:     | bytes shared with the previous name | length of the rest | rest |
//	segment:  | span | name | size | footer bytes | footer crc 4 |
//	manifest: | span | name | size | height | segments | crc 4 |
const (
	minRefBytes  = 7 + 2 + 2 + 4
	maxNameBytes = 1024 // S3's limit.
	maxHeight    = 32
)

// chain is the state that one reference leaves for the next.
type chain struct {
	offset, time int64
	name         string
}

func (c *chain) appendSpan(dst []byte, s Span) []byte {
	dst = appendUvarints(dst, s.End-s.Start, s.Rows, s.Bytes)
	for _, t := range [...]int64{s.MinTime, s.MaxTime, s.MinAppend, s.MaxAppend} {
		dst, c.time = binary.AppendVarint(dst, t-c.time), t
	}
	return dst
}

func (c *chain) span(f *fields) Span {
	s := Span{Start: c.offset}
	s.End = s.Start + f.upTo(math.MaxInt64-s.Start)
	s.Rows, s.Bytes = f.upTo(s.End-s.Start), f.upTo(math.MaxInt64)
	for _, t := range [...]*int64{&s.MinTime, &s.MaxTime, &s.MinAppend, &s.MaxAppend} {
		c.time += f.signed()
		*t = c.time
	}
	if c.offset = s.End; s.End == s.Start || s.MinTime > s.MaxTime || s.MinAppend > s.MaxAppend {
		f.fail()
	}
	return s
}

func (c *chain) appendName(dst []byte, name string) []byte {
	shared := 0
	for shared < min(len(name), len(c.name)) && name[shared] == c.name[shared] {
		shared++
	}
	c.name = name
	return append(appendUvarints(dst, int64(shared), int64(len(name)-shared)), name[shared:]...)
}

func (c *chain) nextName(f *fields) string {
	shared := f.upTo(int64(len(c.name)))
	c.name = c.name[:shared] + string(f.take(f.upTo(maxNameBytes-shared)))
	return c.name
}

func (c *chain) appendSegments(dst []byte, refs []SegmentRef) []byte {
	dst = appendUvarints(dst, int64(len(refs)))
	for _, r := range refs {
		dst = be.AppendUint32(appendUvarints(c.appendName(c.appendSpan(dst, r.Span), r.Name), r.Size, r.FooterBytes), r.FooterCRC)
	}
	return dst
}

func (c *chain) segments(f *fields) []SegmentRef {
	n := f.count(minRefBytes)
	if n == 0 {
		return nil
	}
	refs := make([]SegmentRef, n)
	for i := range refs {
		r := &refs[i]
		r.Span, r.Name = c.span(f), c.nextName(f)
		r.Size = f.upTo(math.MaxInt64)
		r.FooterBytes, r.FooterCRC = f.upTo(r.Size), f.uint32()
		if r.Name == "" && *r != Gap(r.Start, r.End) || r.Name != "" && r.Rows == 0 {
			f.fail()
		}
	}
	return refs
}

func (c *chain) appendManifests(dst []byte, refs []ManifestRef) []byte {
	dst = appendUvarints(dst, int64(len(refs)))
	for _, r := range refs {
		dst = be.AppendUint32(appendUvarints(c.appendName(c.appendSpan(dst, r.Span), r.Name), r.Size, int64(r.Height), r.Segments), r.CRC)
	}
	return dst
}

func (c *chain) manifests(f *fields) []ManifestRef {
	n := f.count(minRefBytes)
	if n == 0 {
		return nil
	}
	refs := make([]ManifestRef, n)
	for i := range refs {
		r := &refs[i]
		r.Span, r.Name = c.span(f), c.nextName(f)
		r.Size, r.Height = f.upTo(maxManifestBytes), int(f.upTo(maxHeight))
		r.Segments, r.CRC = f.upTo(r.End-r.Start), f.uint32()
		if r.Name == "" || r.Segments == 0 {
			f.fail()
		}
	}
	return refs
}

// appendList writes manifests and then segments, which together are contiguous.
//
//	list: | start | count | manifest ... | count | segment ... |
func appendList(dst []byte, manifests []ManifestRef, segments []SegmentRef) []byte {
	var c chain
	dst = appendUvarints(dst, spanOf(manifests, segments).Start)
	return c.appendSegments(c.appendManifests(dst, manifests), segments)
}

func parseList(f *fields) ([]ManifestRef, []SegmentRef) {
	c := chain{offset: f.upTo(math.MaxInt64)}
	manifests := c.manifests(f)
	return manifests, c.segments(f)
}

func spanOf(manifests []ManifestRef, segments []SegmentRef) (s Span) {
	for i := range manifests {
		s = s.Join(manifests[i].Span)
	}
	for i := range segments {
		s = s.Join(segments[i].Span)
	}
	return s
}
