package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

// nesting follows JSON text byte by byte, far enough to tell where a value ends. It checks nothing.
type nesting struct {
	depth             int
	inString, escaped bool
}

func (n *nesting) step(c byte) {
	switch {
	case n.escaped:
		n.escaped = false
	case c == '"':
		n.inString = !n.inString
	case n.inString:
		n.escaped = c == '\\'
	case c == '{' || c == '[':
		n.depth++
	case c == '}' || c == ']':
		n.depth--
	}
}

func (n *nesting) stepAll(text []byte) {
	for _, c := range text {
		n.step(c)
	}
}

func (n *nesting) open() bool { return n.depth > 0 || n.inString }

var errOpenString = errors.New("a JSON string is still open at the end of the line")

func (r *reader) readJSON() error {
	if startsArray(r.src) {
		return r.readArray()
	}
	for first := true; ; {
		line := r.src.line
		text, err := r.src.appendLine(nil, true)
		if err != nil {
			return r.fail(line, err)
		}
		// Files that were joined with cat have a byte-order mark at each seam.
		if text = bytes.TrimPrefix(text, []byte(utf8BOM)); isBlank(text) {
			continue
		}
		spread := startsSpreadValue(r.src, trimSpace(text), first)
		if spread {
			if text, err = r.finishValue(line, text); err != nil {
				return err
			}
		}
		first = first && spread
		if err := r.emitJSON(line, trimLineEnd(text), spread); err != nil {
			return err
		}
	}
}

// startsArray tells one array of records from JSON Lines whose lines are arrays.
func startsArray(src *source) bool {
	start := src.find(0, isInk)
	if start < 0 || src.unread[start] != '[' {
		return false
	}
	end := src.find(start, isLineEnd)
	return end < 0 || !json.Valid(src.unread[start:end]) || src.find(end, isInk) < 0
}

// startsSpreadValue tells the first line of a pretty-printed value from a line that was cut short,
// which must not take its neighbours with it. first says that no value so far had a line to itself.
func startsSpreadValue(src *source, text []byte, first bool) bool {
	if string(text) == "{" || string(text) == "[" {
		return true
	}
	if !first || text[0] != '{' {
		return false
	}
	var n nesting
	if n.stepAll(text); n.inString || n.depth <= 0 {
		return false
	}
	next := src.find(0, isInk)
	return next >= 0 && (src.unread[next] != '{' || text[len(text)-1] == '[')
}

// finishValue appends lines to text until its brackets are closed.
func (r *reader) finishValue(start int, text []byte) ([]byte, error) {
	var n nesting
	for n.stepAll(text); n.open(); {
		line, seen := r.src.line, len(text)
		var err error
		if text, err = r.src.appendLine(text, true); err != nil {
			return nil, r.fail(start, unfinished(err, "value"))
		}
		if n.stepAll(text[seen:]); n.inString {
			return nil, r.fail(line, errOpenString)
		}
	}
	return text, nil
}

func unfinished(err error, what string) error {
	if err == io.EOF {
		return fmt.Errorf("the input ends inside a JSON %s (is it cut short?)", what)
	}
	return err
}

// readArray streams the elements of an array, which may be one line of any length.
func (r *reader) readArray() error {
	src := r.src
	skipSpace(src)
	src.take()
	for wantElement, empty := true, true; ; {
		if !skipSpace(src) {
			return r.fail(src.line, unfinished(src.err, "array"))
		}
		switch c, line := src.unread[0], src.line; {
		case c == ']' && (empty || !wantElement):
			if src.take(); skipSpace(src) {
				return r.fail(src.line, errors.New("more follows the JSON array (if each line is a record, use --format lines)"))
			}
			return r.fail(src.line, src.err)
		case c == ',' && !wantElement:
			src.take()
			wantElement = true
		case !wantElement:
			return r.fail(line, fmt.Errorf("found %q where the JSON array needs a comma or its end", c))
		case c == ',' || c == ']':
			return r.fail(line, fmt.Errorf("found %q where the JSON array needs an element (remove the spare comma)", c))
		default:
			element, err := takeElement(src)
			if err != nil {
				return r.fail(line, err)
			}
			if err := r.emitJSON(line, element, true); err != nil {
				return err
			}
			wantElement, empty = false, false
		}
	}
}

// skipSpace reports whether anything follows.
func skipSpace(src *source) bool {
	for src.has(1) {
		if isInk(src.unread[0]) {
			return true
		}
		src.take()
	}
	return false
}

func takeElement(src *source) ([]byte, error) {
	var element []byte
	for n := (nesting{}); src.has(1); {
		c, wasOpen := src.unread[0], n.open()
		switch {
		case !wasOpen && endsScalar(c) && len(element) > 0:
			return element, nil
		case n.inString && isLineEnd(c):
			return nil, errOpenString
		case len(element) >= maxRowBytes:
			return nil, errRowTooLong
		}
		element = append(element, src.take())
		if n.step(c); wasOpen && !n.open() {
			return element, nil
		}
	}
	return nil, unfinished(src.err, "array")
}

func endsScalar(c byte) bool { return c == ',' || c == ']' || c == '}' || isSpace(c) }

// emitJSON checks raw and yields it, as it is or without the space between its tokens.
func (r *reader) emitJSON(line int, raw []byte, compact bool) error {
	if !utf8.Valid(raw) {
		return r.reject(line, raw, errNotUTF8)
	}
	value := raw
	if compact || !json.Valid(raw) { // only Compact says what is wrong
		var compacted bytes.Buffer
		if err := json.Compact(&compacted, raw); err != nil {
			return r.reject(line, raw, fmt.Errorf("not valid JSON: %w", err))
		}
		value = compacted.Bytes()
	}
	return r.emit(line, raw, value, func(path string) ([]byte, error) { return jsonField(value, path) })
}
