package input

import (
	"bytes"
	"errors"
	"io"
)

const (
	// windowBytes is how far sniffing can look ahead.
	windowBytes = 256 << 10
	// maxRowBytes bounds a row in memory. It is above the largest record, so that a row that is merely
	// too large can be set aside whole.
	maxRowBytes = 2 * largestRecordBytes
)

var errRowTooLong = errors.New("the row that starts here runs on past 32 MiB " +
	"(look for a quote or bracket that is never closed, or check --format)")

// source is a buffered input that counts lines. It waits for input only when asked to, so that a
// pipe's lines aren't held back by a look ahead.
type source struct {
	r       io.Reader
	buffer  []byte
	unread  []byte // the part of buffer that has arrived and is not yet taken
	err     error  // what follows unread; io.EOF at a clean end
	line    int    // of the next byte
	afterCR bool   // an LF now would finish a line end that is already counted
}

func newSource(r io.Reader) *source {
	return &source{r: r, buffer: make([]byte, windowBytes), line: 1}
}

// more waits for more unread bytes, and reports false at the end or when the window is full.
// It may move those that are there.
func (s *source) more() bool {
	if s.err != nil || len(s.unread) == len(s.buffer) {
		return false
	}
	held := len(s.unread)
	if held == 0 || held == cap(s.unread) {
		s.unread = s.buffer[:copy(s.buffer, s.unread)]
	}
	n := 0
	for n == 0 && s.err == nil {
		n, s.err = s.r.Read(s.unread[held:cap(s.unread)])
	}
	s.unread = s.unread[:held+n]
	return n > 0
}

// has waits for n unread bytes.
func (s *source) has(n int) bool {
	for len(s.unread) < n {
		if !s.more() {
			return false
		}
	}
	return true
}

// startsWith waits only while what has arrived agrees with prefix.
func (s *source) startsWith(prefix string) bool {
	for i := range len(prefix) {
		if !s.has(i+1) || s.unread[i] != prefix[i] {
			return false
		}
	}
	return true
}

// find waits for the first byte at or after from that matches, and returns its index in unread,
// or -1 if the input or the window ends first.
func (s *source) find(from int, match func(byte) bool) int {
	for i := from; s.has(i + 1); i++ {
		if match(s.unread[i]) {
			return i
		}
	}
	return -1
}

// Read lets a decoder take the bytes. It counts no lines.
func (s *source) Read(p []byte) (int, error) {
	if !s.has(1) {
		return 0, s.err
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// take consumes a byte that has arrived.
func (s *source) take() byte {
	c := s.unread[0]
	s.unread = s.unread[1:]
	if c == '\r' || c == '\n' && !s.afterCR {
		s.line++
	}
	s.afterCR = c == '\r'
	return c
}

// appendLine appends the next line to row, with its end: LF, or also CR if crEnds. Then the LF of a
// CRLF comes as an empty line of its own, as waiting for it could hold back a line that is complete.
// A last line without an end counts only if the input ends cleanly.
func (s *source) appendLine(row []byte, crEnds bool) ([]byte, error) {
	start := len(row)
	for s.has(1) {
		end := indexLineEnd(s.unread, crEnds)
		text := s.unread
		if end >= 0 {
			text = text[:end]
		}
		if len(row)+len(text) > maxRowBytes {
			return row, errRowTooLong
		}
		row = append(row, text...)
		s.unread = s.unread[len(text):]
		s.afterCR = s.afterCR && len(text) == 0
		if end >= 0 {
			return append(row, s.take()), nil
		}
	}
	if s.err == io.EOF && len(row) > start {
		return row, nil
	}
	return row, s.err
}

// indexLineEnd searches in steps, so that a file without one of the two ends isn't searched to the
// end of the window for each line.
func indexLineEnd(text []byte, crEnds bool) int {
	const stepBytes = 1024
	for start := 0; start < len(text); start += stepBytes {
		step := text[start:min(len(text), start+stepBytes)]
		lf := bytes.IndexByte(step, '\n')
		if lf >= 0 {
			step = step[:lf]
		}
		if cr := bytes.IndexByte(step, '\r'); crEnds && cr >= 0 {
			return start + cr
		}
		if lf >= 0 {
			return start + lf
		}
	}
	return -1
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }
func isSpace(c byte) bool   { return c == ' ' || c == '\t' || isLineEnd(c) }
func isInk(c byte) bool     { return !isSpace(c) }

func trimSpace(text []byte) []byte { return bytes.Trim(text, " \t\r\n") }
func isBlank(text []byte) bool     { return len(trimSpace(text)) == 0 }

func trimLineEnd(line []byte) []byte {
	return bytes.TrimSuffix(bytes.TrimSuffix(line, []byte("\n")), []byte("\r"))
}
