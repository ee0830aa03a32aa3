package iceberg

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"sync"

	"github.com/klauspost/compress/flate"
)

// avro is a run of values in Avro's binary encoding. A record is its fields, one after another.
type avro []byte

// long also encodes an int, an array's count and a union's branch.
func (a avro) long(values ...int64) avro {
	for _, v := range values {
		a = binary.AppendVarint(a, v)
	}
	return a
}

// text also encodes bytes.
func (a avro) text(s string) avro { return append(a.long(int64(len(s))), s...) }

// An optional field is a union of null and its type. A count of 0 ends an array or a map.
const (
	absent, present = 0, 1
	endOfItems      = 0
)

var deflaters = sync.Pool{New: func() any {
	w, _ := flate.NewWriter(nil, flate.BestSpeed) // Only a level can be wrong.
	return w
}}

// container returns an Avro object container file with the records in one block.
//
//	| "Obj" 1 | map of the header | sync 16 | count | length | deflated records | sync 16 |
func container(schema string, header [][2]string, count int64, records avro) ([]byte, error) {
	out := avro("Obj\x01").long(int64(len(header)) + 2).text("avro.schema").text(schema).text("avro.codec").text("deflate")
	for _, pair := range header {
		out = out.text(pair[0]).text(pair[1])
	}
	digest := sha256.Sum256(out)
	marker := digest[:16]
	if out = append(out.long(endOfItems), marker...); count == 0 {
		return out, nil
	}
	var block bytes.Buffer
	w := deflaters.Get().(*flate.Writer)
	defer deflaters.Put(w)
	w.Reset(&block)
	if _, err := w.Write(records); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return append(append(out.long(count, int64(block.Len())), block.Bytes()...), marker...), nil
}
