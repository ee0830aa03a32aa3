package segment

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/apache/arrow/go/v17/arrow/memory"
	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/compress"
	"github.com/apache/arrow/go/v17/parquet/file"

	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/segment/internal/zframe"
)

// Decode checks that data is this group and returns its rows, which share no memory with it.
func (g *Group) Decode(data []byte) ([]Row, error) {
	return g.decodeInto(data, new(decoding), allColumns)
}

// columnSet has a bit for each column to decode. None has the partition, which is in the footer.
type columnSet uint

const (
	allColumns   columnSet = 1<<columnCount - 1<<columnOffset
	batchColumns           = allColumns &^ (1<<columnProducerID | 1<<columnProducerEpoch | 1<<columnSequence | 1<<columnAttributes)
)

// decoding is the memory of a decoded group. What it lacks is allocated.
type decoding struct {
	rows  []Row
	pages []byte
	chunk chunkReader
}

// spareMemory is for groups whose rows are only borrowed.
var spareMemory = sync.Pool{New: func() any { return &decoding{pages: make([]byte, spareBytes)} }}

// Batches returns the group's rows as uncompressed batches.
func (g *Group) Batches(data []byte) (batches []batch.Batch, err error) {
	err = g.borrow(data, batchColumns, func(rows []Row) { batches = rowBatches(rows) })
	return batches, err
}

// borrow is Decode for rows that are needed only until use returns.
func (g *Group) borrow(data []byte, columns columnSet, use func([]Row)) error {
	spare := spareMemory.Get().(*decoding)
	defer spareMemory.Put(spare)
	rows, err := g.decodeInto(data, spare, columns)
	if err == nil {
		use(rows)
	}
	clear(spare.rows)
	return err
}

func (g *Group) decodeInto(data []byte, into *decoding, columns columnSet) ([]Row, error) {
	if err := g.Check(data); err != nil {
		return nil, err
	}
	rows, err := g.decode(data, into, columns)
	if err != nil {
		return nil, corrupt("%v can't be decoded: %v", g, err)
	}
	return rows, nil
}

func (g *Group) decode(data []byte, into *decoding, columns columnSet) (rows []Row, err error) {
	defer catch(&err)
	into.rows = sized(into.rows, g.Rows)
	rows, c, free := into.rows, &into.chunk, into.pages
	c.pages = pageMemory{limit: g.RawBytes + 1<<10, free: &free}
	for column, size := range g.chunks {
		chunk := data[:size]
		data = data[size:]
		switch {
		case columns&(1<<column) == 0:
		case column == columnHeaderKey || column == columnHeaderValue:
			if err = c.read(column, chunk, g.headerSlots); err == nil {
				err = c.fillHeaders(column, rows)
			}
		default:
			if err = c.read(column, chunk, g.Rows); err == nil {
				c.fill(column, rows)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("column %s: %w", parquetSchema.Column(column).Path(), err)
		}
	}
	next := g.Start
	for i := range rows {
		if rows[i].Offset < next || rows[i].Offset >= g.End {
			return nil, fmt.Errorf("offset %d is out of order", rows[i].Offset)
		}
		next = rows[i].Offset + 1
	}
	found := spanOfRows(g.Start, rows)
	if found.End, found.Bytes = g.End, g.Bytes; found != g.Span {
		return nil, errors.New("its times are not those in the footer")
	}
	return rows, nil
}

// chunkReader holds one decoded column chunk. Only the bytes of its arrays outlive the next read.
type chunkReader struct {
	pages             pageMemory
	defined, repeated []int16
	ints              []int32
	longs             []int64
	arrays            []parquet.ByteArray
	taken             int
}

func sized[T any](s []T, n int64) []T { return slices.Grow(s[:0], int(n))[:n] }

func (c *chunkReader) read(column int, chunk []byte, slots int64) error {
	if page, _ := onlyPage(chunk, slots); page == nil {
		return fmt.Errorf("it is not one page of %d slots", slots)
	}
	pages, err := file.NewPageReader(chunkBytes{bytes.NewBuffer(chunk)}, slots, compress.Codecs.Zstd, c.pages, nil)
	if err != nil {
		return err
	}
	c.defined, c.repeated, c.taken = sized(c.defined, slots), sized(c.repeated, slots), 0
	checked := &checkedPages{PageReader: pages, column: parquetSchema.Column(column)}
	reader := file.NewColumnReader(checked.column, checked, memory.NewGoAllocator(), nil)
	var read int64
	var values int
	switch r := reader.(type) {
	case *file.Int32ColumnChunkReader:
		c.ints = sized(c.ints, slots)
		read, values, err = r.ReadBatch(slots, c.ints, c.defined, c.repeated)
	case *file.Int64ColumnChunkReader:
		c.longs = sized(c.longs, slots)
		read, values, err = r.ReadBatch(slots, c.longs, c.defined, c.repeated)
	case *file.ByteArrayColumnChunkReader:
		c.arrays = sized(c.arrays, slots)
		read, values, err = r.ReadBatch(slots, c.arrays, c.defined, c.repeated)
	}
	if err := errors.Join(err, reader.Err()); err != nil {
		return err
	}
	full, present := reader.Descriptor().MaxDefinitionLevel(), 0
	for i, level := range c.defined {
		if full == 0 {
			c.defined[i] = 1 // So that a required column reads as an optional one does.
		}
		if full == 0 || level == full {
			present++
		}
	}
	if read != slots || values != present {
		return fmt.Errorf("it has %d of %d slots, and %d of %d values", read, slots, values, present)
	}
	return nil
}

// take returns the next of values if there is one in the slot, and otherwise absent.
func take[T any](c *chunkReader, values []T, present bool, absent T) T {
	if !present {
		return absent
	}
	c.taken++
	return values[c.taken-1]
}

func (c *chunkReader) takeBytes(present bool) []byte {
	if v := take(c, c.arrays, present, nil); v != nil || !present {
		return v
	}
	return []byte{}
}

func (c *chunkReader) fill(column int, rows []Row) {
	for i := range rows {
		switch r, present := &rows[i], c.defined[i] == 1; column {
		case columnOffset:
			r.Offset = take(c, c.longs, present, 0)
		case columnTimestamp:
			r.Timestamp = take(c, c.longs, present, batch.NoTimestamp*microsPerMilli) / microsPerMilli
		case columnAppendTime:
			r.AppendTime = take(c, c.longs, present, 0) / microsPerMilli
		case columnKey:
			r.Key = c.takeBytes(present)
		case columnValue:
			r.Value = c.takeBytes(present)
		case columnProducerID:
			r.Producer.ID = take(c, c.longs, present, -1)
		case columnProducerEpoch:
			r.Producer.Epoch = int16(take(c, c.ints, present, -1))
		case columnSequence:
			r.Producer.Sequence = take(c, c.ints, present, -1)
		case columnLeaderEpoch:
			r.LeaderEpoch = take(c, c.ints, present, -1)
		case columnAttributes:
			r.attributes = int16(take(c, c.ints, present, 0))
		}
	}
}

// fillHeaders makes the rows' headers from the column of names, or gives them their values.
func (c *chunkReader) fillHeaders(column int, rows []Row) error {
	var headers []batch.Header
	names, slot := map[string]string{}, 0
	for i := range rows {
		first := slot
		for slot++; slot < len(c.repeated) && c.repeated[slot] > 0; slot++ {
		}
		if first >= len(c.defined) {
			return errors.New("it has too few rows")
		}
		r, levels := &rows[i], c.defined[first:slot]
		if levels[0] == levelNoHeaders {
			levels = levels[1:]
		}
		if slices.Contains(levels, levelNoHeaders) || column == columnHeaderValue && len(levels) != len(r.Headers) {
			return fmt.Errorf("the headers of offset %d don't add up", r.Offset)
		}
		if column == columnHeaderKey && len(levels) > 0 {
			if headers == nil {
				headers = make([]batch.Header, len(c.defined)-first)
			}
			r.Headers, headers = headers[:len(levels):len(levels)], headers[len(levels):]
		}
		for h, level := range levels {
			if column == columnHeaderKey {
				r.Headers[h].Key = intern(names, c.takeBytes(true))
			} else {
				r.Headers[h].Value = c.takeBytes(level == levelHeaderValue)
			}
		}
	}
	if slot != len(c.defined) {
		return errors.New("it has too many rows")
	}
	return nil
}

// intern spares an allocation for each repeat of a header's name.
func intern(names map[string]string, raw []byte) string {
	name, ok := names[string(raw)]
	if !ok {
		if name = string(raw); len(names) < 256 {
			names[name] = name
		}
	}
	return name
}

// chunkBytes is the reader that Arrow takes pages from.
type chunkBytes struct{ *bytes.Buffer }

func (c chunkBytes) Peek(n int) ([]byte, error) { return c.Bytes()[:min(n, c.Len())], nil }
func (c chunkBytes) Discard(n int) (int, error) { return len(c.Next(n)), nil }

// pageMemory never reuses a page of its group, so that rows can point into it. It leaves the room that lets
// zstd expand in place, and refuses sizes that no page of the group can have.
type pageMemory struct {
	limit int64
	// free is used before new memory is.
	free *[]byte
}

// spareBytes holds the pages of any group but one that ends in a very large row.
const spareBytes = 6 << 20

func (m pageMemory) Allocate(size int) []byte {
	if int64(size) > m.limit {
		panic(fmt.Sprintf("a page claims %d bytes", size))
	}
	if room := size + zframe.SlackBytes; room <= len(*m.free) {
		page := (*m.free)[:size:room]
		*m.free = (*m.free)[room:]
		return page
	}
	return make([]byte, size, size+zframe.SlackBytes)
}

func (m pageMemory) Reallocate(size int, old []byte) []byte {
	fresh := m.Allocate(size)
	copy(fresh, old)
	return fresh
}

func (pageMemory) Free([]byte) {}
