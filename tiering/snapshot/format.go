package snapshot

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata"
	"github.com/silt/silt/metadata/kv"
)

// Every flag must be understood; none is defined yet.
//
//	| "SILTSNAP" | version 1 | flags 1 | zstd frame of the body | crc32c of all before 4 |
//
// The body is a run of strings, each after its length as a varint: a sealed SnapshotHeader, and
// then each key and its value, in key order.
const (
	magic       = "SILTSNAP"
	headerBytes = len(magic) + 1 + 1
	crcBytes    = 4
	// maxBytes bounds a snapshot, compressed or not. It is half of etcd's default quota.
	maxBytes = 1 << 30
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendString[T string | []byte](dst []byte, s T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

func cutString(data []byte) (s, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil, false
	}
	end := n + int(size)
	return data[n:end:end], data[end:], true
}

// Digest is the same for two images only if they hold the same keys and values.
func Digest(image *metadata.Image) []byte {
	hash := sha256.New()
	var buffer []byte
	for _, pair := range image.Pairs {
		buffer = appendString(appendString(buffer[:0], pair.Key), pair.Value)
		hash.Write(buffer)
	}
	return hash.Sum(nil)[:16]
}

func encodeBody(s *Snapshot) ([]byte, error) {
	header, err := storedpb.Seal(&storedpb.SnapshotHeader{
		Time: s.Time.UnixMilli(), Revision: s.View.Revision, OffsetLimit: s.OffsetLimit, Keys: int64(len(s.Pairs)),
	})
	if err != nil {
		return nil, err
	}
	body := appendString(nil, header)
	for _, pair := range s.Pairs {
		body = appendString(appendString(body, pair.Key), pair.Value)
	}
	if len(body) > maxBytes/2 {
		return nil, fmt.Errorf("the metadata takes %d bytes, and a snapshot holds %d", len(body), maxBytes/2)
	}
	return body, nil
}

func encode(s *Snapshot) ([]byte, error) {
	body, err := encodeBody(s)
	if err != nil {
		return nil, err
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithLowerEncoderMem(true))
	if err != nil {
		return nil, err
	}
	data := encoder.EncodeAll(body, append([]byte(magic), storedpb.Format, 0))
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli)), encoder.Close()
}

func decode(data []byte) (*Snapshot, error) {
	end := len(data) - crcBytes
	switch {
	case end < headerBytes || !bytes.HasPrefix(data, []byte(magic)):
		return nil, errors.New("it is not a snapshot")
	case binary.BigEndian.Uint32(data[end:]) != crc32.Checksum(data[:end], castagnoli):
		return nil, errors.New("its checksum is wrong")
	case data[len(magic)] != storedpb.Format || data[len(magic)+1] != 0:
		return nil, fmt.Errorf("it has format version %d with flags %#x, and this build reads version %d; upgrade silt",
			data[len(magic)], data[len(magic)+1], storedpb.Format)
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBytes))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	body, err := decoder.DecodeAll(data[headerBytes:end], nil)
	if err != nil {
		return nil, err
	}
	return decodeBody(body)
}

func decodeBody(body []byte) (*Snapshot, error) {
	header := &storedpb.SnapshotHeader{}
	sealed, body, _ := cutString(body)
	if err := storedpb.Unseal(sealed, header); err != nil {
		return nil, fmt.Errorf("its header: %w", err)
	}
	var pairs []kv.Pair
	for len(body) > 0 {
		key, rest, _ := cutString(body)
		value, rest, ok := cutString(rest)
		if !ok || len(pairs) > 0 && string(key) <= pairs[len(pairs)-1].Key {
			return nil, fmt.Errorf("key %d is cut short or out of order", len(pairs))
		}
		pairs, body = append(pairs, kv.Pair{Key: string(key), Value: value}), rest
	}
	if int64(len(pairs)) != header.GetKeys() {
		return nil, fmt.Errorf("it holds %d of %d keys", len(pairs), header.GetKeys())
	}
	image, err := metadata.NewImage(pairs, header.GetRevision())
	if err != nil {
		return nil, err
	}
	return &Snapshot{Image: image, Time: time.UnixMilli(header.GetTime()), OffsetLimit: header.GetOffsetLimit()}, nil
}
