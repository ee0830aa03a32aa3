package journal

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/silt/silt/internal/disk"
	"github.com/silt/silt/internal/storedpb"
)

// A file holds the entries from one checkpoint up to the next. Its header ties it to its name and
// disk. Every flag must be understood; none is defined yet.
//
//	| "SILTJRNL" | version 1 | flags 1 | crc32c of the disk id, the name and the bytes before 4 | frame ... |
const (
	fileMagic       = "SILTJRNL"
	fileHeaderBytes = len(fileMagic) + 1 + 1 + 4
	fileSuffix      = ".journal"
	scanBufferBytes = 1 << 20
)

// errNewerFormat is not damage: a newer build could read the file.
var errNewerFormat = errors.New("upgrade silt")

type file struct {
	disk.File
	name  string
	first uint64
	// ends holds the position after each sound frame.
	ends []int64
}

func fileName(lane string, id *storedpb.JournalID, first uint64) string {
	return fmt.Sprintf("lane%s-%d-%d-%016d%s", lane, id.GetEpoch(), id.GetSequence(), first, fileSuffix)
}

func fileHeader(diskID, name string, version, flags byte) []byte {
	header := append([]byte(fileMagic), version, flags)
	return binary.BigEndian.AppendUint32(header, crc32.Checksum(slices.Concat([]byte(diskID+name), header), castagnoli))
}

func (f *file) next() uint64 { return f.first + uint64(len(f.ends)) }

// position is where an entry's frame starts; next's is the end of the sound frames.
func (f *file) position(entry uint64) int64 {
	if entry == f.first {
		return int64(fileHeaderBytes)
	}
	return f.ends[entry-f.first-1]
}

// scan finds the file's sound frames. If anything else follows them it returns an error, and looks
// beyond it for how many entries were committed.
func (f *file) scan(diskID string, s salt) (committed uint64, err error) {
	r := bufio.NewReaderSize(io.NewSectionReader(f, 0, f.Size()), int(min(scanBufferBytes, f.Size()+headerBytes)))
	header := make([]byte, fileHeaderBytes)
	_, err = io.ReadFull(r, header)
	version, flags := header[len(fileMagic)], header[len(fileMagic)+1]
	switch {
	case err != nil || !bytes.Equal(header, fileHeader(diskID, f.name, version, flags)):
		return s.salvage(r), errors.New("its header is damaged")
	case version != storedpb.Format || flags != 0:
		return 0, fmt.Errorf("it has format version %d with flags %#x, and this build reads version %d; %w",
			version, flags, storedpb.Format, errNewerFormat)
	}
	var data []byte
	for at := int64(fileHeaderBytes); at < f.Size(); at += int64(len(data)) {
		data = data[:0]
		if peeked, _ := r.Peek(headerBytes); s.startsFrame(peeked) {
			committed = max(committed, Frame(peeked).committed())
			size := int(min(int64(Frame(peeked).size()), f.Size()-at))
			data = slices.Grow(data, size)[:size]
			n, _ := io.ReadFull(r, data) // a short read leaves a bad frame
			data = data[:n]
		}
		if _, _, err := s.cut(data, f.next()); err != nil {
			return max(committed, s.salvage(r)), fmt.Errorf("at byte %d: %w", at, err)
		}
		f.ends = append(f.ends, at+int64(len(data)))
	}
	return committed, nil
}

// salvage searches the rest of a file for sound headers, and returns the most that one knew to be committed.
func (s salt) salvage(r *bufio.Reader) (committed uint64) {
	for {
		header, err := r.Peek(headerBytes)
		if err != nil {
			return committed
		}
		skip := 1
		if s.startsFrame(header) {
			committed, skip = max(committed, Frame(header).committed()), Frame(header).size()
		}
		if _, err := r.Discard(skip); err != nil {
			return committed
		}
	}
}
