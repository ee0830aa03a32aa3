package segment

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"

	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/file"
	"github.com/apache/arrow/go/v17/parquet/schema"
)

// Arrow believes a page: it allocates whatever the page claims, and never returns if the levels run out.
// So each page is checked first, and only the encodings that SegmentWriter uses are let through.

// The bytes of Thrift's compact encoding that a page's header has. A tag is the step to the field's id, and then its type.
const (
	thriftEnd, thriftLong, thriftBytes    = 0, 6, 8
	tagNumber, tagDataPage, tagStatistics = 0x15, 0x2c, 0x1c
)

// The layout of the blocks of a delta-encoded page.
const deltaBlockValues, deltaMiniblocks = 128, 4

// onlyPage returns the compressed bytes of a chunk that is one data page with all the slots, and otherwise nil.
//
//	| type | size | compressed size | data page: | slots | encoding | of definitions | of repetitions | statistics | end | end |
func onlyPage(chunk []byte, slots int64) (page []byte, encoding parquet.Encoding) {
	const dataPage, runs = 0, int64(3)
	h := pageHeader{fields{data: chunk}}
	kind, _, size := h.number(), h.number(), h.number()
	if kind != dataPage || !h.tagged(tagDataPage) || h.number() != slots {
		return nil, 0
	}
	encoding, definitions, repetitions := parquet.Encoding(h.number()), h.number(), h.number()
	if h.tagged(tagStatistics) {
		h.skipStatistics()
	}
	if ends := h.take(2); string(ends) != "\x00\x00" || definitions != runs || repetitions != runs || size != int64(len(h.data)) {
		return nil, 0
	}
	return h.data, encoding
}

type pageHeader struct{ fields }

func (h *pageHeader) tagged(tag byte) bool {
	found := len(h.data) > 0 && h.data[0] == tag
	if found {
		h.take(1)
	}
	return found
}

func (h *pageHeader) number() int64 {
	if !h.tagged(tagNumber) {
		h.fail()
	}
	return h.signed()
}

func (h *pageHeader) skipStatistics() {
	for len(h.data) > 0 && !h.tagged(thriftEnd) {
		tag := h.take(1)[0]
		switch step, kind := tag>>4, tag&0xf; {
		case step > 0 && kind == thriftLong:
			h.signed()
		case step > 0 && kind == thriftBytes:
			h.take(int64(h.count(1)))
		default:
			h.fail()
		}
	}
}

// checkedPages stops at a page whose decompressed bytes Arrow can't be trusted with.
type checkedPages struct {
	file.PageReader
	column *schema.Column
	err    error
}

func (p *checkedPages) Err() error { return errors.Join(p.err, p.PageReader.Err()) }

func (p *checkedPages) Next() bool {
	if !p.PageReader.Next() {
		return false
	}
	page := p.Page()
	p.err = checkPage(p.column, int64(page.NumValues()), parquet.Encoding(page.Encoding()), page.Data())
	return p.err == nil
}

// checkPage reads as far as the first value.
//
//	| repetition levels, in a list | definition levels, unless required | block size, miniblocks, count, first value: if delta | ... |
func checkPage(column *schema.Column, slots int64, encoding parquet.Encoding, body []byte) error {
	f := fields{data: body}
	for _, highest := range []int16{column.MaxRepetitionLevel(), column.MaxDefinitionLevel()} {
		if highest > 0 && countLevels(&f, highest) < slots {
			return errors.New("its levels are damaged, or too few")
		}
	}
	switch encoding {
	case parquet.Encodings.Plain:
		return nil
	case parquet.Encodings.DeltaBinaryPacked:
		block, miniblocks, count, _ := f.upTo(deltaBlockValues), f.upTo(deltaMiniblocks), f.upTo(slots), f.signed()
		if f.bad || block != deltaBlockValues || miniblocks != deltaMiniblocks || column.MaxDefinitionLevel() == 0 && count != slots {
			return errors.New("the header of its deltas is damaged")
		}
		return nil
	}
	return errors.New("it has the encoding " + encoding.String())
}

// countLevels takes a list of levels from f, and returns 0 if it is damaged.
//
//	| length 4, little-endian | ( twice a run's length | its level ) or ( twice its groups of 8, plus 1 | their bits ) ... |
func countLevels(f *fields, highest int16) (count int64) {
	length := f.take(4)
	if f.bad {
		return 0
	}
	runs := fields{data: f.take(int64(binary.LittleEndian.Uint32(length)))}
	for len(runs.data) > 0 {
		header := runs.upTo(math.MaxInt32)
		levels, size := header/2, int64(1)
		if header%2 == 1 {
			levels, size = 8*levels, levels*int64(bits.Len16(uint16(highest)))
		}
		if runs.take(size); runs.bad || levels == 0 {
			return 0
		}
		count += levels
	}
	return count
}
