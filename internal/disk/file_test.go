package disk

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"syscall"
	"testing"
)

func TestWriteAllResumesShortAndInterruptedWrites(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		buffers := make([][]byte, rng.IntN(3*maxBuffers))
		for i := range buffers {
			buffers[i] = bytes.Repeat([]byte{byte(i)}, rng.IntN(5))
		}
		want := bytes.Join(buffers, nil)
		var got []byte
		err := writeAll(buffers, func(batch [][]byte) (int, error) {
			if len(batch) > maxBuffers {
				return -1, syscall.EINVAL
			}
			if rng.IntN(4) == 0 {
				return -1, syscall.EINTR
			}
			offered := bytes.Join(batch, nil)
			n := 1 + rng.IntN(len(offered))
			got = append(got, offered[:n]...)
			return n, nil
		})
		if err != nil || !bytes.Equal(got, want) || !bytes.Equal(bytes.Join(buffers, nil), want) {
			t.Fatalf("seed %d: wrote %d bytes of %d, or changed the buffers: %v", seed, len(got), len(want), err)
		}
	}
}

func TestWriteAllStopsWithoutProgress(t *testing.T) {
	for failure, want := range map[error]error{nil: io.ErrShortWrite, syscall.ENOSPC: syscall.ENOSPC} {
		if err := writeAll([][]byte{{1}}, func([][]byte) (int, error) { return 0, failure }); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
