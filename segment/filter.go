package segment

import (
	"iter"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// A key filter is a Bloom filter over the distinct keys of one row group; it is empty if no row
// has a key. With h the key's XXH64, probe i is bit ((h + i*(h>>32|1)) mod 2^32) * bits >> 32,
// counted from the low bit of the first byte. About 1 in 300 absent keys passes.
const (
	filterBitsPerKey = 12
	filterProbes     = 8
	minFilterBytes   = 8
)

func probes(hash uint64, filterBytes int) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		at, step := uint32(hash), uint32(hash>>32)|1
		for i := 0; i < filterProbes && yield(uint64(at)*uint64(8*filterBytes)>>32); i++ {
			at += step
		}
	}
}

func buildFilter(rows []Row) []byte {
	var hashes []uint64
	for i := range rows {
		if key := rows[i].Key; key != nil {
			hashes = append(hashes, xxhash.Sum64(key))
		}
	}
	if len(hashes) == 0 {
		return nil
	}
	slices.Sort(hashes)
	hashes = slices.Compact(hashes)
	filter := make([]byte, max(len(hashes)*filterBitsPerKey/8, minFilterBytes))
	for _, hash := range hashes {
		for bit := range probes(hash, len(filter)) {
			filter[bit/8] |= 1 << (bit % 8)
		}
	}
	return filter
}

// Filters is a segment's key filters, checked.
type Filters struct{ data []byte }

// MayHold returns false only if no row of g, a group of the same segment, has the key.
func (f *Filters) MayHold(g *Group, key []byte) bool {
	filter := g.filter.of(f.data)
	if len(filter) == 0 {
		return g.filter.bytes > 0
	}
	for bit := range probes(xxhash.Sum64(key), len(filter)) {
		if filter[bit/8]&(1<<(bit%8)) == 0 {
			return false
		}
	}
	return true
}
