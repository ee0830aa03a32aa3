// Package journal keeps a lane's entries on a quorum of disks. A Store is one disk's side of that,
// a Writer the owner's, and Recover the heir's.
//
// A lane's entries are numbered in one sequence that runs on from journal to journal, so copying
// forward changes no byte of a frame.
package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// A frame holds one entry. `committed` is how many entries the writer knew to be committed when it
// made the frame: a disk that finds a sound frame behind a bad one can thus tell damage from a torn
// write. The header's checksum starts from the lane's id, so that a record which happens to hold a
// frame of some other journal isn't taken for one.
//
//	| header crc32c 4 | payload crc32c 4 | length 4 | kind 1 | entry 8 | committed 8 | payload ... |
const (
	headerBytes = 4 + 4 + 4 + 1 + 8 + 8
	// MaxPayloadBytes bounds an entry.
	MaxPayloadBytes = 256 << 20
)

// Kind says what an entry is for.
type Kind byte

const (
	// Changes is an ordinary entry.
	Changes Kind = 1
	// Checkpoint holds all of a lane's state. Each starts a file, and a journal starts with one.
	Checkpoint Kind = 2
)

var (
	castagnoli  = crc32.MakeTable(crc32.Castagnoli)
	errBadFrame = errors.New("bad frame")
)

// Frame is an entry with its header. Once appended it is never changed.
type Frame []byte

// NewFrame returns a frame to append a payload to, with room for that many bytes.
func NewFrame(kind Kind, payloadBytes int) Frame {
	f := make(Frame, headerBytes, headerBytes+payloadBytes)
	f[12] = byte(kind)
	return f
}

// Kind returns the entry's kind.
func (f Frame) Kind() Kind { return Kind(f[12]) }

// Entry returns the entry's number.
func (f Frame) Entry() uint64 { return binary.BigEndian.Uint64(f[13:]) }

// Payload returns what was appended to the new frame.
func (f Frame) Payload() []byte { return f[headerBytes:] }

func (f Frame) committed() uint64 { return binary.BigEndian.Uint64(f[21:]) }

// size is the whole frame's length, by its header.
func (f Frame) size() int { return headerBytes + int(binary.BigEndian.Uint32(f[8:])) }

// salt ties frames to a lane.
type salt uint32

func saltOf(lane string) salt { return salt(crc32.Checksum([]byte(lane), castagnoli)) }

func (s salt) seal(f Frame, entry, committed uint64) {
	binary.BigEndian.PutUint32(f[4:], crc32.Checksum(f.Payload(), castagnoli))
	binary.BigEndian.PutUint32(f[8:], uint32(len(f.Payload())))
	binary.BigEndian.PutUint64(f[13:], entry)
	binary.BigEndian.PutUint64(f[21:], committed)
	binary.BigEndian.PutUint32(f, crc32.Update(uint32(s), castagnoli, f[4:headerBytes]))
}

// startsFrame reports whether data starts with a sound header.
func (s salt) startsFrame(data []byte) bool {
	return len(data) >= headerBytes && (Kind(data[12]) == Changes || Kind(data[12]) == Checkpoint) &&
		binary.BigEndian.Uint32(data) == crc32.Update(uint32(s), castagnoli, data[4:headerBytes]) &&
		Frame(data).size() <= headerBytes+MaxPayloadBytes
}

// cut takes the frame of the given entry off the front of data, and checks all of it.
func (s salt) cut(data []byte, entry uint64) (f Frame, rest []byte, err error) {
	if !s.startsFrame(data) || Frame(data).size() > len(data) {
		return nil, nil, fmt.Errorf("%w: entry %d has no sound header, or is cut short", errBadFrame, entry)
	}
	size := Frame(data).size()
	f, rest = data[:size:size], data[size:]
	switch {
	case f.Entry() != entry:
		return nil, nil, fmt.Errorf("%w: entry %d is where entry %d belongs", errBadFrame, f.Entry(), entry)
	case binary.BigEndian.Uint32(f[4:]) != crc32.Checksum(f.Payload(), castagnoli):
		return nil, nil, fmt.Errorf("%w: entry %d fails its checksum", errBadFrame, entry)
	}
	return f, rest, nil
}
