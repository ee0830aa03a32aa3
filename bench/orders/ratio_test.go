// The race detector makes this very slow, and has nothing to find in one goroutine.
//go:build !race

package orders

import (
	"testing"

	"github.com/klauspost/compress/zstd"
)

func TestFastestZstdShrinksOrdersThreeAndAHalfTimes(t *testing.T) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(3) {
		g, err := New(seed, DefaultSize)
		if err != nil {
			t.Fatal(err)
		}
		// Every nth order is what one of n partitions gets. The long batch spans the pool twice.
		for _, c := range []struct{ bytes, stride int64 }{{256 << 10, 1}, {256 << 10, 10}, {256 << 10, 1024}, {2 * poolBytes, 1}} {
			if c.bytes > poolBytes && seed > 0 {
				continue
			}
			var batch []byte
			for i := range c.bytes / DefaultSize {
				batch = g.Append(batch, 1_000_000+i*c.stride)
			}
			ratio := float64(len(batch)) / float64(len(encoder.EncodeAll(batch, nil)))
			if ratio < 3.3 || ratio > 3.7 {
				t.Errorf("seed %d, %d bytes, stride %d: shrinks %.2f times, want 3.3 to 3.7", seed, c.bytes, c.stride, ratio)
			}
		}
	}
}
