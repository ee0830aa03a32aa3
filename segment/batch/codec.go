package batch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/golang/snappy"
	"github.com/klauspost/compress/gzip"
	"github.com/pierrec/lz4/v4"

	"github.com/silt/silt/segment/internal/zframe"
)

// Codec is a batch's compression, by Kafka's numbers.
type Codec int8

// The codecs.
const (
	None Codec = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

func (c Codec) String() string {
	if c < None || c > Zstd {
		return fmt.Sprintf("codec %d", int8(c))
	}
	return [...]string{"none", "gzip", "snappy", "lz4", "zstd"}[c]
}

var (
	errUnknownCodec = errors.New("no such codec")
	errOverLimit    = tooLarge("the batch is over the limit of %d MiB once decompressed", MaxBytes>>20)
)

var (
	scratches   = sync.Pool{New: func() any { return new(scratch) }}
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	gzipWriters = sync.Pool{New: func() any {
		w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // Fails only for an unknown level.
		return w
	}}
	lz4Readers = sync.Pool{New: func() any { return lz4.NewReader(nil) }}
	lz4Writers = sync.Pool{New: func() any { return lz4.NewWriter(nil) }}
)

type scratch struct{ data []byte }

func getScratch() *scratch { return scratches.Get().(*scratch) }

// release drops a large buffer, so that one huge batch doesn't leave its memory in use.
func (s *scratch) release() {
	if cap(s.data) > 8<<20 {
		s.data = nil
	}
	scratches.Put(s)
}

// compress overwrites buf.
func (c Codec) compress(buf, src []byte) ([]byte, error) {
	switch c {
	case Zstd:
		return zframe.Append(buf[:0], src), nil
	case Snappy:
		return snappy.Encode(buf[:cap(buf)], src), nil
	case Gzip:
		w, out := gzipWriters.Get().(*gzip.Writer), bytes.NewBuffer(buf[:0])
		defer gzipWriters.Put(w)
		w.Reset(out)
		return writeAll(w, out, src)
	case LZ4:
		w, out := lz4Writers.Get().(*lz4.Writer), bytes.NewBuffer(buf[:0])
		defer lz4Writers.Put(w)
		w.Reset(out)
		// A reader allocates the block size, which is 4 MiB by default.
		if err := w.Apply(lz4.BlockSizeOption(lz4.Block64Kb)); err != nil {
			return buf, err
		}
		return writeAll(w, out, src)
	}
	return buf, errUnknownCodec
}

func writeAll(w io.WriteCloser, out *bytes.Buffer, src []byte) ([]byte, error) {
	_, err := w.Write(src)
	err = errors.Join(err, w.Close())
	data := out.Bytes()
	*out = bytes.Buffer{} // The pooled writer still points here.
	return data, err
}

// records returns b's records, decompressed into *buf if need be. It may replace *buf.
func (b Batch) records(buf *[]byte) ([]byte, error) {
	records := []byte(b[HeaderBytes:])
	if codec := b.Codec(); codec != None {
		var err error
		if records, err = codec.expand((*buf)[:0], records); errors.Is(err, errOverLimit) {
			return nil, err
		} else if err != nil {
			return nil, corrupt("%v: %v", codec, err)
		}
		*buf = records
	}
	if len(records) > MaxBytes {
		return nil, errOverLimit
	}
	return records, nil
}

func (c Codec) expand(buf, src []byte) ([]byte, error) {
	switch c {
	case Zstd:
		out, err := zframe.Expand(buf, src)
		if errors.Is(err, zframe.ErrTooLarge) {
			return nil, errOverLimit
		}
		return out, err
	case Snappy:
		return expandSnappy(buf, src)
	case Gzip:
		r, in := gzipReaders.Get().(*gzip.Reader), bytes.NewReader(src)
		defer gzipReaders.Put(r)
		defer in.Reset(nil)
		if err := r.Reset(in); err != nil {
			return nil, err
		}
		return readAll(buf, r)
	case LZ4:
		r := lz4Readers.Get().(*lz4.Reader)
		defer lz4Readers.Put(r)
		defer r.Reset(nil)
		r.Reset(bytes.NewReader(src))
		return readAll(buf, r)
	}
	return nil, errUnknownCodec
}

// enlarge makes room for content of unknown size. Its steps are steep so that a bomb's buffers
// add up to little more than the limit, and the last has one byte more to notice the excess.
func enlarge(buf []byte) []byte {
	room := 64 << 10
	for room <= len(buf) && room < MaxBytes {
		room *= 4
	}
	if room == MaxBytes {
		room++
	}
	return append(make([]byte, 0, room), buf...)
}

func readAll(buf []byte, r io.Reader) ([]byte, error) {
	for len(buf) <= MaxBytes {
		if len(buf) == cap(buf) {
			buf = enlarge(buf)
		}
		n, err := r.Read(buf[len(buf):cap(buf)])
		buf = buf[:len(buf)+n]
		if err == io.EOF {
			return buf, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, errOverLimit
}

// Kafka clients send either one bare snappy block, or the framing of Java's xerial library:
//
//	| 0x82 "SNAPPY" 0 | version 4 | oldest compatible version 4 | ( length 4 | block ) ... |
const (
	xerialMagic       = "\x82SNAPPY\x00"
	xerialHeaderBytes = 16
)

func expandSnappy(buf, src []byte) ([]byte, error) {
	total := 0
	err := eachSnappyBlock(src, func(block []byte) error {
		n, err := snappy.DecodedLen(block)
		if n > MaxBytes-total {
			return errOverLimit
		}
		total += n
		return err
	})
	if err != nil {
		return nil, err
	}
	buf = slices.Grow(buf, total)
	err = eachSnappyBlock(src, func(block []byte) error {
		// Unlike klauspost's decoder, this one refuses S2's extensions, as Kafka's clients do.
		out, err := snappy.Decode(buf[len(buf):total], block)
		buf = buf[:len(buf)+len(out)]
		return err
	})
	return buf, err
}

func eachSnappyBlock(src []byte, visit func(block []byte) error) error {
	if len(src) < xerialHeaderBytes || string(src[:len(xerialMagic)]) != xerialMagic {
		return visit(src)
	}
	for src = src[xerialHeaderBytes:]; len(src) > 0; {
		if len(src) < 4 || int64(be.Uint32(src)) > int64(len(src)-4) {
			return io.ErrUnexpectedEOF
		}
		end := 4 + int(be.Uint32(src))
		if err := visit(src[4:end]); err != nil {
			return err
		}
		src = src[end:]
	}
	return nil
}
