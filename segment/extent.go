package segment

// Extent is a run of one partition's offsets in one object. It may cover offsets with no record
// at them. One that has no record at all has no Bytes, and needs no Pack.
type Extent struct {
	Start, End, MaxTime, Bytes int64
	Pack                       *PackRef
}
