package segment

// Extent is a run of one partition's offsets and the one object that holds or lists them. It may
// cover offsets with no record at them. One that has no record at all has no Bytes, and needs no
// object.
type Extent struct {
	Start, End, MaxTime, MaxAppend, Bytes int64

	Pack     *PackRef
	Segment  *SegmentRef
	Manifest *ManifestRef
}

// Object returns the name of the extent's object, or "" if it has none.
func (e *Extent) Object() string {
	switch {
	case e.Pack != nil:
		return e.Pack.Name
	case e.Segment != nil:
		return e.Segment.Name
	case e.Manifest != nil:
		return e.Manifest.Name
	}
	return ""
}

// Span sums up a run of a partition's archive. It covers the offsets from Start to End, rows or
// not. Its times are inclusive, and are zero if it has no rows.
type Span struct {
	Start, End           int64
	Rows                 int64
	Bytes                int64 // As stored in segments.
	MinTime, MaxTime     int64 // Of Row.Time.
	MinAppend, MaxAppend int64
}

// Join returns the span of s and of next, which follows it.
func (s Span) Join(next Span) Span {
	switch {
	case s.Start == s.End:
		return next
	case s.Rows == 0:
		s.MinTime, s.MaxTime, s.MinAppend, s.MaxAppend = next.MinTime, next.MaxTime, next.MinAppend, next.MaxAppend
	case next.Rows > 0:
		s.MinTime, s.MaxTime = min(s.MinTime, next.MinTime), max(s.MaxTime, next.MaxTime)
		s.MinAppend, s.MaxAppend = min(s.MinAppend, next.MinAppend), max(s.MaxAppend, next.MaxAppend)
	}
	s.End, s.Rows, s.Bytes = max(s.End, next.End), s.Rows+next.Rows, s.Bytes+next.Bytes
	return s
}

func (s Span) extent() Extent {
	return Extent{Start: s.Start, End: s.End, MaxTime: s.MaxTime, MaxAppend: s.MaxAppend, Bytes: s.Bytes}
}

// SegmentRef is enough to fetch a segment's footer with one ranged GET, and to check it. One with
// no rows is a gap, which has no object and no Name.
type SegmentRef struct {
	Name        string
	Size        int64
	FooterBytes int64 // Parquet's metadata, its length and the magic, which end the object.
	FooterCRC   uint32
	Span
}

// Gap returns the reference that covers offsets with no rows.
func Gap(start, end int64) SegmentRef { return SegmentRef{Span: Span{Start: start, End: end}} }

// Extent returns the extent of the whole segment. It points at r.
func (r *SegmentRef) Extent() Extent {
	e := r.extent()
	if r.Name != "" {
		e.Segment = r
	}
	return e
}

// ManifestRef is enough to fetch a manifest and to check it.
type ManifestRef struct {
	Name     string
	Size     int64
	CRC      uint32
	Height   int   // 0 if it lists segments; otherwise one more than the manifests that it lists.
	Segments int64 // Beneath it, gaps included.
	Span
}

// Extent returns the extent of all that is beneath the manifest. It points at r.
func (r *ManifestRef) Extent() Extent {
	e := r.extent()
	e.Manifest = r
	return e
}
