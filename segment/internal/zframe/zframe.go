// Package zframe compresses and expands whole zstd frames with reused codecs.
package zframe

import (
	"errors"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// MaxBytes is the most that one call of Expand yields, and the largest window that it accepts.
const MaxBytes = 64 << 20

// Slack is spare capacity that lets the decoder use its fast, overrunning copies.
const Slack = 64

// ErrNoRoom means that the content is larger than the buffer given for it, or than MaxBytes.
var ErrNoRoom = zstd.ErrDecoderSizeExceeded

// A zstd.Decoder holds a channel, and a channel made inside one testing/synctest bubble is fatal
// to use in another. So decoders can't come from a sync.Pool: this one is made at start-up,
// outside any bubble, and lends each call a single-threaded state.
var decoder = must(zstd.NewReader(nil,
	zstd.WithDecoderConcurrency(2*runtime.GOMAXPROCS(0)),
	zstd.WithDecoderMaxMemory(MaxBytes),
	zstd.WithDecodeAllCapLimit(true)))

// Encoders are used through the streaming calls, which unlike EncodeAll make no channel.
var encoders = sync.Pool{New: func() any {
	return &encoder{zstd: must(zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.SpeedFastest),
		zstd.WithEncoderConcurrency(1),
		zstd.WithWindowSize(1<<20),
		zstd.WithEncoderCRC(false)))} // Batches and blocks have their own checksums.
}}

type encoder struct {
	zstd *zstd.Encoder
	out  []byte
}

func (e *encoder) Write(p []byte) (int, error) {
	e.out = append(e.out, p...)
	return len(p), nil
}

// must is for calls that only a wrong constant in this file can fail.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Append appends src to dst as one frame.
func Append(dst, src []byte) []byte {
	e := encoders.Get().(*encoder)
	e.out = dst
	e.zstd.ResetContentSize(e, int64(len(src)))
	must(e.zstd.Write(src))
	must(0, e.zstd.Close())
	dst, e.out = e.out, nil
	encoders.Put(e)
	return dst
}

// Expand decodes the frames of src into buf's capacity, or returns ErrNoRoom.
func Expand(buf, src []byte) ([]byte, error) {
	out, err := decoder.DecodeAll(src, buf[:0])
	if errors.Is(err, zstd.ErrWindowSizeExceeded) {
		return nil, errors.New("the zstd window is over 64 MiB; use a lower compression level")
	}
	return out, err
}

// DeclaredSize returns the content size that the first frame states, if it states one.
func DeclaredSize(src []byte) (size uint64, ok bool) {
	var h zstd.Header
	if err := h.Decode(src); err != nil {
		return 0, false
	}
	return h.FrameContentSize, h.HasFCS
}
