package segment

import (
	"encoding/binary"
	"math"

	"github.com/google/uuid"

	"github.com/silt/silt/segment/internal/zframe"
)

// An index is a list of sections. A reader skips a type that it doesn't know, unless the section
// is flagged as one that it must understand. Numbers without a size are unsigned varints.
//
//	section:    | type | flags | length | body |
//	cluster:    | id |
//	blocks:     | count | ( frame bytes | list bytes | outside bytes | crc 4 ) ... |
//	checkpoint: as blocks
//	topics:     | count | id 16 ... |
//	runs:       | count | run ... |
//	run:        | topic number | partition | block, less the previous run's | start | end - start |
//	            | max time, less the previous run's: zigzag | list bytes | outside bytes |
//
// Blocks are adjacent and so are a block's runs, so no positions are stored.
const (
	sectionCluster = iota + 1
	sectionBlocks
	sectionCheckpoint
	sectionTopics
	sectionRuns

	flagMustUnderstand = 1

	minBlockBytes = 3 + 4
	minRunBytes   = 8
)

func appendSection(dst []byte, kind, flags int64, body []byte) []byte {
	return append(appendUvarints(dst, kind, flags, int64(len(body))), body...)
}

// encode takes the ids of the runs' topics, in order.
func (ix *Index) encode(topics []uuid.UUID) []byte {
	ids := appendUvarints(nil, int64(len(topics)))
	for _, id := range topics {
		ids = append(ids, id[:]...)
	}
	out := appendSection(nil, sectionCluster, flagMustUnderstand, []byte(ix.ClusterID))
	out = appendSection(out, sectionBlocks, flagMustUnderstand, encodeBlocks(ix.Blocks))
	out = appendSection(out, sectionCheckpoint, flagMustUnderstand, encodeBlocks(ix.checkpoint))
	out = appendSection(out, sectionTopics, flagMustUnderstand, ids)
	return appendSection(out, sectionRuns, flagMustUnderstand, encodeRuns(ix.Runs))
}

func encodeBlocks(blocks []Block) []byte {
	out := appendUvarints(nil, int64(len(blocks)))
	for _, b := range blocks {
		out = be.AppendUint32(appendUvarints(out, b.frameBytes, b.listBytes, b.Size-b.frameBytes), b.crc)
	}
	return out
}

func encodeRuns(runs []Run) []byte {
	out := appendUvarints(nil, int64(len(runs)))
	topic, previous := int64(-1), Run{}
	for _, r := range runs {
		if r.Partition.Topic != previous.Partition.Topic {
			topic++
		}
		out = appendUvarints(out, topic, int64(r.Partition.Index), int64(r.Block-previous.Block), r.Start, r.End-r.Start)
		out = binary.AppendVarint(out, r.MaxTime-previous.MaxTime)
		out = appendUvarints(out, int64(r.list.bytes), int64(r.outside.bytes))
		previous = r
	}
	return out
}

// ParseIndex checks and decodes the last ref.IndexBytes of a pack. The index doesn't alias tail.
func ParseIndex(ref PackRef, tail []byte) (*Index, error) {
	data, err := indexOf(ref, tail)
	if err != nil {
		return nil, err
	}
	sections, err := splitSections(data, sectionRuns)
	if err != nil {
		return nil, err
	}
	ix := &Index{ClusterID: string(sections[sectionCluster].take(int64(len(sections[sectionCluster].data))))}
	ix.Blocks = parseBlocks(&sections[sectionBlocks], 0)
	ix.checkpoint = parseBlocks(&sections[sectionCheckpoint], blocksEnd(ix.Blocks, 0))
	ix.Runs = parseRuns(&sections[sectionRuns], parseTopics(&sections[sectionTopics]), len(ix.Blocks))
	if err := checkConsumed(sections); err != nil {
		return nil, err
	}
	if offset, size := ix.CheckpointRange(); offset+size > ref.Size-ref.IndexBytes {
		return nil, corrupt("its index lists %d bytes of blocks, and there is room for %d", offset+size, ref.Size-ref.IndexBytes)
	}
	if !runsFillBlocks(ix.Runs, ix.Blocks) {
		return nil, corrupt("the runs of its index don't add up to its blocks")
	}
	return ix, nil
}

// splitSections returns the bodies of the sections of types 1 to last, by type. Each must be there.
func splitSections(data []byte, last int64) ([]fields, error) {
	sections := make([]fields, last+1)
	for f := (fields{data: data}); len(f.data) > 0; {
		kind, flags := f.upTo(math.MaxInt64), f.upTo(math.MaxInt64)
		body := f.take(f.upTo(maxIndexBytes))
		known := kind >= 1 && kind <= last
		switch {
		case f.bad:
			return sections, corrupt("a section of its index is cut short")
		case !known && flags&flagMustUnderstand == 0:
		case !known || flags&^flagMustUnderstand != 0:
			return sections, unsupported("it needs section type %d with flags %#x", kind, flags)
		case sections[kind].data != nil:
			return sections, corrupt("its index repeats section %d", kind)
		default:
			sections[kind].data = body
		}
	}
	for kind := 1; kind < len(sections); kind++ {
		if sections[kind].data == nil {
			return sections, corrupt("its index lacks section %d", kind)
		}
	}
	return sections, nil
}

// checkConsumed reports whether every section was parsed exactly to its end.
func checkConsumed(sections []fields) error {
	for kind, f := range sections {
		if f.bad || len(f.data) > 0 {
			return corrupt("section %d of its index is malformed", kind)
		}
	}
	return nil
}

func parseBlocks(f *fields, offset int64) []Block {
	blocks := make([]Block, f.count(minBlockBytes))
	for i := range blocks {
		b := Block{Offset: offset, frameBytes: f.upTo(maxPartBytes), listBytes: f.upTo(zframe.MaxBytes)}
		b.Size = b.frameBytes + f.upTo(maxPartBytes)
		b.crc = f.uint32()
		blocks[i], offset = b, offset+b.Size
	}
	return blocks
}

func parseTopics(f *fields) []string {
	topics := make([]string, f.count(len(uuid.Nil)))
	for i := range topics {
		var id uuid.UUID
		copy(id[:], f.take(int64(len(id))))
		topics[i] = id.String()
	}
	return topics
}

func parseRuns(f *fields, topics []string, blocks int) []Run {
	runs := make([]Run, f.count(minRunBytes))
	var previous Run
	for i := range runs {
		topic := f.upTo(int64(len(topics) - 1))
		if f.bad {
			return nil
		}
		r := Run{Partition: Partition{topics[topic], int32(f.upTo(math.MaxInt32))}}
		r.Block = previous.Block + int(f.upTo(int64(blocks-1-previous.Block)))
		r.Start = f.upTo(math.MaxInt64)
		r.End = r.Start + f.upTo(math.MaxInt64-r.Start)
		r.MaxTime = previous.MaxTime + f.signed()
		r.list.bytes, r.outside.bytes = uint32(f.upTo(zframe.MaxBytes)), uint32(f.upTo(maxPartBytes))
		if r.Block == previous.Block {
			r.list.at, r.outside.at = uint32(previous.list.end()), uint32(previous.outside.end())
		}
		if r.End == r.Start || r.list.end() > zframe.MaxBytes || r.outside.end() > maxPartBytes || !previous.precedes(r.Partition, r.Start) {
			f.fail()
		}
		runs[i], previous = r, r
	}
	return runs
}

// precedes reports whether offset of p may come after the run in a pack.
func (r *Run) precedes(p Partition, offset int64) bool {
	order := r.Partition.Compare(p)
	return order < 0 || order == 0 && r.End <= offset
}

// runsFillBlocks reports whether every byte of every block belongs to a run, so none is skipped.
func runsFillBlocks(runs []Run, blocks []Block) bool {
	filled := 0
	for i, r := range runs {
		if i+1 < len(runs) && runs[i+1].Block == r.Block {
			continue
		}
		if b := blocks[r.Block]; r.list.end() == b.listBytes && r.outside.end() == b.Size-b.frameBytes {
			filled++
		}
	}
	return filled == len(blocks)
}
