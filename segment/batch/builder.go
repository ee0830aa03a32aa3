package batch

import "slices"

// Below this size compression saves little, and would keep a pack from compressing the batch
// together with its neighbours, which saves much more.
const minCompressBytes = 2 << 10

// Up to this size a builder doubles its memory. The smaller steps of append would copy each record four times.
const maxDoubledBytes = 256 << 10

// framingBytes covers what a record with a few headers takes beside its Size.
const framingBytes = 32

// Builder encodes records into a batch. The zero value is ready, and Reset keeps its memory.
type Builder struct {
	records           []byte
	count, covered    int // Records, and the offsets that they cover.
	baseTime, maxTime int64
}

// Add copies r into the batch. r.Offset is ignored: records are numbered from 0.
func (b *Builder) Add(r Record) { b.AddAt(r, int32(b.covered)) }

// AddAt is Add for a record that is delta offsets after the batch's base. Deltas must rise. A batch
// with holes can be read, and not appended.
func (b *Builder) AddAt(r Record, delta int32) {
	if b.count == 0 {
		b.baseTime, b.maxTime = r.Timestamp, r.Timestamp
	}
	b.maxTime = max(b.maxTime, r.Timestamp)
	if size, room := len(b.records), r.Size()+framingBytes; size < maxDoubledBytes && cap(b.records)-size < room {
		b.records = append(make([]byte, 0, 2*size+room), b.records...)
	}
	b.records = appendRecord(b.records, &r, r.Timestamp-b.baseTime, int64(delta))
	b.count, b.covered = b.count+1, int(delta)+1
}

// Len returns the size that the batch would have uncompressed, header included. Build never
// returns more.
func (b *Builder) Len() int { return HeaderBytes + len(b.records) }

// Count returns the number of records added.
func (b *Builder) Count() int { return b.count }

// Reset empties the builder.
func (b *Builder) Reset() { *b = Builder{records: b.records[:0]} }

// Build returns the batch, at base offset 0. It overwrites dst, which may be nil, if that has the
// capacity, and shares no memory with the builder. The batch is left uncompressed when it is tiny
// or codec doesn't shrink it.
func (b *Builder) Build(dst []byte, codec Codec, p Producer) Batch {
	body, used := b.records, None
	if codec != None && len(body) >= minCompressBytes {
		buf := getScratch()
		defer buf.release()
		var err error
		if buf.data, err = codec.compress(buf.data, body); err == nil && len(buf.data) < len(body) {
			body, used = buf.data, codec
		}
	}
	return b.seal(append(slices.Grow(dst[:0], HeaderBytes)[:HeaderBytes], body...), used, p)
}

// seal fills in the header of a batch that has its body.
func (b *Builder) seal(out Batch, used Codec, p Producer) Batch {
	out.SetBaseOffset(0)
	be.PutUint32(out[atLength:], uint32(len(out)-atLeaderEpoch))
	out.SetLeaderEpoch(-1)
	out[atMagic] = magic
	be.PutUint16(out[atAttributes:], uint16(used))
	be.PutUint32(out[atLastDelta:], uint32(b.covered-1))
	be.PutUint64(out[atBaseTime:], uint64(b.baseTime))
	be.PutUint64(out[atMaxTime:], uint64(b.maxTime))
	be.PutUint32(out[atCount:], uint32(b.count))
	out.SetProducer(p)
	return out
}
