package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

// maxCells is four times a spreadsheet's width. It bounds the memory for a row of bare delimiters.
const maxCells = 1 << 16

var errOpenQuote = errors.New("a quote in this row is never closed")

// dialect splits rows into cells. encoding/csv won't do: it rewrites CRLF inside quotes, doesn't end
// a line at a lone CR, has no bound on a row, and can't give back a bad row's text.
type dialect struct {
	delimiter byte
	spaced    bool // a space follows each delimiter, and is not part of the cell
}

type csvRow struct {
	line  int
	raw   []byte // without the last line end
	cells [][]byte
	flaw  error // why cells can't be trusted
}

// used is the number of cells up to the last that holds something.
func (r csvRow) used() int {
	n := len(r.cells)
	for n > 0 && isBlank(r.cells[n-1]) {
		n--
	}
	return n
}

// fits reports whether the row has a cell for each of so many columns, and nothing beyond them.
func (r csvRow) fits(columns int) bool {
	return r.flaw == nil && len(r.cells) >= columns && r.used() <= columns
}

// next reads the next row that is not a blank line.
func (d dialect) next(src *source) (row csvRow, err error) {
	for isBlank(row.raw) {
		row.line = src.line
		if row.raw, err = src.appendLine(row.raw[:0], true); err != nil {
			return row, err
		}
	}
	for at := 0; ; at++ {
		var cell []byte
		if start := d.skipSpaces(row.raw, at); start < len(row.raw) && row.raw[start] == '"' {
			if cell, at, err = row.takeQuoted(src, start+1); err != nil {
				return row, err
			}
			end := d.cellEnd(row.raw, at)
			if d.skipSpaces(row.raw, at) < end && row.flaw == nil {
				row.flaw = fmt.Errorf(`cell %d goes on after its closing quote (inside quotes, write a quote as "")`, len(row.cells)+1)
			}
			at = end
		} else {
			if d.spaced && 0 < at && at < start {
				at++
			}
			end := d.cellEnd(row.raw, at)
			cell, at = row.raw[at:end], end
		}
		if len(row.cells) < maxCells {
			row.cells = append(row.cells, cell)
		} else if row.flaw == nil {
			row.flaw = fmt.Errorf("the row has more than %d cells", maxCells)
		}
		if at == len(row.raw) || row.raw[at] != d.delimiter {
			row.raw = row.raw[:at]
			return row, nil
		}
	}
}

func (d dialect) skipSpaces(text []byte, at int) int {
	for at < len(text) && text[at] == ' ' && d.delimiter != ' ' {
		at++
	}
	return at
}

func (d dialect) cellEnd(text []byte, at int) int {
	for at < len(text) && text[at] != d.delimiter && !isLineEnd(text[at]) {
		at++
	}
	return at
}

// takeQuoted reads from just after an opening quote to just after the closing one, over as many lines as it takes.
func (r *csvRow) takeQuoted(src *source, start int) (cell []byte, end int, err error) {
	for end = start; ; {
		quote := bytes.IndexByte(r.raw[end:], '"')
		if quote < 0 {
			end = len(r.raw)
			if r.raw, err = src.appendLine(r.raw, true); err == io.EOF {
				return nil, 0, errOpenQuote
			} else if err != nil {
				return nil, 0, err
			}
			continue
		}
		if end += quote + 1; end == len(r.raw) || r.raw[end] != '"' {
			return bytes.ReplaceAll(r.raw[start:end-1], []byte(`""`), []byte(`"`)), end, nil
		}
		end++
	}
}

// parseDelimiter returns 0 for "".
func parseDelimiter(text string) (byte, error) {
	switch {
	case text == "":
		return 0, nil
	case text == "tab" || text == `\t`:
		return '\t', nil
	case len(text) == 1 && text[0] != 0 && text[0] < 0x80 && text != `"` && !isLineEnd(text[0]):
		return text[0], nil
	}
	return 0, fmt.Errorf(`%q can't be the delimiter (give one ASCII character other than a quote or a line end, or "tab")`, text)
}
