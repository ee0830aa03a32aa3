package batch

import (
	"bytes"
	"testing"
)

func TestArenaKeepsEarlierBatchesUntilReset(t *testing.T) {
	value := func(round, i int) []byte { return bytes.Repeat([]byte{byte(round), byte(i)}, 2000+500*i+round) }
	var arena Arena
	var first *byte
	for round := range 4 {
		arena.Reset()
		var records []Record
		for i, codec := range []Codec{Zstd, None, Gzip, Zstd, Snappy, LZ4, Zstd} {
			var builder Builder
			builder.Add(Record{Value: value(round, i)})
			var err error
			if records, err = arena.Decode(builder.Build(nil, codec, NoProducer), records); err != nil {
				t.Fatal(err)
			}
		}
		for i, r := range records {
			if !bytes.Equal(r.Value, value(round, i)) {
				t.Fatalf("round %d: a later batch overwrote record %d", round, i)
			}
		}
		if round > 1 && first != &records[0].Value[0] {
			t.Fatalf("round %d did not reuse the memory of the round before", round)
		}
		first = &records[0].Value[0]
	}
}
