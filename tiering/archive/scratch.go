package archive

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// scratch holds bytes for a while: in memory up to a limit, and beyond that in a file. The file
// has no name, so not even a crash leaves records behind in it.
type scratch struct {
	dir   string
	limit int

	file *os.File
	// buffer holds the bytes from spilled on.
	buffer  []byte
	spilled int64
	// crc is that of the spilled bytes.
	crc uint32
}

// The page cache holds a scratch file as well as the heap would, where each byte costs two.
const maxScratchMemory = 1 << 20

func (a *Archiver) newScratch() *scratch {
	return &scratch{dir: a.cfg.ScratchDir, limit: int(min(a.cfg.MemoryBytes/8, maxScratchMemory))}
}

func (s *scratch) size() int64 { return s.spilled + int64(len(s.buffer)) }

func (s *scratch) Write(p []byte) (int, error) {
	if s.dir == "" || len(s.buffer)+len(p) <= s.limit {
		s.buffer = append(s.buffer, p...)
		return len(p), nil
	}
	for _, data := range [][]byte{s.buffer, p} {
		if err := s.spill(data); err != nil {
			return 0, fmt.Errorf("write a scratch file in %s: %w", s.dir, err)
		}
		s.buffer = s.buffer[:0]
	}
	return len(p), nil
}

func (s *scratch) spill(data []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp(s.dir, "scratch-"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	if _, err = s.file.WriteAt(data, s.spilled); err == nil {
		s.spilled, s.crc = s.spilled+int64(len(data)), crc32.Update(s.crc, castagnoli, data)
	}
	return err
}

func (s *scratch) ReadAt(p []byte, offset int64) (n int, err error) {
	if offset < s.spilled {
		if n, err = s.file.ReadAt(p[:min(int64(len(p)), s.spilled-offset)], offset); err != nil || n == len(p) {
			return n, err
		}
	}
	m, err := bytes.NewReader(s.buffer).ReadAt(p[n:], offset+int64(n)-s.spilled)
	return n + m, err
}

// check reads the file back. It is never synced, so this is how a write that failed late shows.
func (s *scratch) check() error {
	if s.file == nil {
		return nil
	}
	sum := crc32.New(castagnoli)
	_, err := io.Copy(sum, io.NewSectionReader(s.file, 0, s.spilled))
	if err == nil && sum.Sum32() != s.crc {
		err = errors.New("it doesn't hold what was written")
	}
	if err != nil {
		return fmt.Errorf("read a scratch file in %s: %w", s.dir, err)
	}
	return nil
}

// reset empties it, and must be the last call.
func (s *scratch) reset() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is wanted
	}
	s.file, s.buffer, s.spilled, s.crc = nil, s.buffer[:0], 0, 0
}
