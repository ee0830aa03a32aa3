package input

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"regexp"
	"slices"
)

const (
	maxTitleRows = 10
	sampleRows   = 50
)

// sample is the whole lines at the start of a table.
type sample struct {
	text     []byte
	line     int  // of the first byte
	afterCR  bool // as in source
	final    bool // waiting would bring no more
	noTitles bool // the first row is known to be the header
}

// layout is one way to read a sample.
type layout struct {
	dialect
	rows   []csvRow // those that hold something
	header int      // index in rows
}

func (l layout) headerRow() csvRow { return l.rows[l.header] }
func (l layout) columns() int      { return l.headerRow().used() }

// agreement is the share of the rows below the header that fit it.
func (l layout) agreement() float64 {
	below, columns, fitting := l.rows[l.header+1:], l.columns(), 0
	for _, row := range below {
		if row.fits(columns) {
			fitting++
		}
	}
	return float64(fitting) / float64(max(1, len(below)))
}

func (l layout) isTable() bool {
	return l.columns() > 1 && l.headerRow().flaw == nil && l.agreement() >= 0.5
}

// tableBelow finds a wider table further down, whose first row could be a header.
func (l layout) tableBelow() (layout, bool) {
	for below := l; below.header < min(maxTitleRows, len(l.rows)-1); {
		below.header++
		row := below.headerRow()
		if below.columns() > filled(l.headerRow()) && filled(row) == row.used() && dataCell(row) == nil && below.isTable() {
			return below, true
		}
	}
	return l, false
}

func filled(row csvRow) (n int) {
	for _, cell := range row.cells {
		if !isBlank(cell) {
			n++
		}
	}
	return n
}

var (
	number = regexp.MustCompile(`^[-+]?\d+([.,]\d+)?$`)
	year   = regexp.MustCompile(`^(19|20)\d\d$`)
)

// dataCell returns a cell that makes a row look like data rather than names. Years often name columns.
func dataCell(row csvRow) []byte {
	for _, cell := range row.cells {
		if cell = trimSpace(cell); number.Match(cell) && !year.Match(cell) {
			return cell
		}
	}
	return nil
}

// layoutWith finds the header under one delimiter. Above it may be titles, which are rows of one cell,
// or any narrower rows that an empty row sets apart.
func (s sample) layoutWith(delimiter byte) layout {
	l := layout{dialect: dialect{delimiter: delimiter}}
	src := &source{unread: s.text, err: io.EOF, line: s.line, afterCR: s.afterCR}
	var setApart []bool
	for nextLine := s.line; len(l.rows) < sampleRows; {
		row, err := l.next(src)
		if err != nil {
			break
		}
		if row.used() > 0 {
			l.rows, setApart = append(l.rows, row), append(setApart, row.line > nextLine)
			nextLine = src.line
		}
	}
	if s.noTitles || len(l.rows) == 0 {
		return l
	}
	wide := slices.IndexFunc(l.rows, func(row csvRow) bool { return row.used() > 1 })
	if wide < 0 || wide > maxTitleRows {
		return l
	}
	l.header = wide
	if !l.isTable() || filled(l.headerRow()) < l.columns() {
		if below, ok := l.tableBelow(); ok && setApart[below.header] {
			return below
		}
	}
	return l
}

// chooseLayout returns a layout without rows if the sample has none, or can't tell yet. With an error,
// the layout's header is the row in doubt.
func chooseLayout(s sample, delimiters []byte) (layout, error) {
	var all, tables []layout
	for _, delimiter := range delimiters {
		l := s.layoutWith(delimiter)
		if len(l.rows) == 0 {
			continue
		}
		all = append(all, l)
		s.final = s.final || len(l.rows) > maxTitleRows+1
		if l.isTable() {
			tables = append(tables, l)
		}
	}
	// The highest header wins: under commas, a table of semicolons and decimal commas looks like a
	// title with a table below it.
	better := func(a, b layout) int {
		return cmp.Or(cmp.Compare(a.headerRow().line, b.headerRow().line), cmp.Compare(b.agreement(), a.agreement()))
	}
	slices.SortStableFunc(tables, better)
	switch {
	case len(tables) == 1 || len(tables) > 1 && better(tables[0], tables[1]) < 0:
		return tables[0], nil
	case len(all) == 0 || !s.final && (!s.noTitles || len(tables) > 0):
		return layout{}, nil
	case len(tables) > 0:
		return tables[0], twoDelimiters(tables[0], tables[1])
	}
	return withoutTable(all, s.noTitles)
}

// withoutTable chooses when no delimiter gives rows that agree: there is one column, or no row below
// the header, or the rows are ragged, or the header is somewhere else.
func withoutTable(all []layout, noTitles bool) (layout, error) {
	var splitting []layout
	for _, l := range all {
		titled := l.header == 1 && len(l.rows) == 2
		if below, ok := l.tableBelow(); ok && !noTitles {
			return l, twoHeaders(l.headerRow(), below.headerRow())
		} else if titled {
			return l, twoHeaders(l.rows[0], l.headerRow())
		}
		if l.header = 0; len(l.rows[0].cells) > 1 && l.rows[0].flaw == nil {
			splitting = append(splitting, l)
		}
	}
	if len(splitting) > 1 {
		return splitting[0], twoDelimiters(splitting[0], splitting[1])
	}
	l := append(splitting, all[0])[0]
	l.header = 0
	return l, nil
}

func twoDelimiters(a, b layout) error {
	return fmt.Errorf("the delimiter may be %q or %q (say which with --delimiter)", a.delimiter, b.delimiter)
}

func twoHeaders(a, b csvRow) error {
	return fmt.Errorf("the header may be line %d or line %d (say which with --header-line)", a.line, b.line)
}

// isSpaced reports whether a space follows every delimiter in the header.
func (l layout) isSpaced() bool {
	raw := l.headerRow().raw
	return l.columns() > 1 && bytes.Count(raw, []byte{l.delimiter}) == bytes.Count(raw, []byte{l.delimiter, ' '})
}
