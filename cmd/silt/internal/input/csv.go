package input

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
)

// readCSV stores each row as a JSON object of strings, in column order.
func (r *reader) readCSV(ext string) error {
	d, names, err := r.readHeader(ext)
	if err != nil {
		return err
	}
	for saidEmpty := false; ; {
		row, err := d.next(r.src)
		switch {
		case err != nil:
			return r.fail(row.line, err)
		case row.flaw == nil && row.used() == 0 && (len(row.cells) > 1 || len(names) != 1):
			if !saidEmpty {
				r.notice(row.line, "skipped a row with no values, as any others will be")
			}
			saidEmpty = true
		default:
			if err := r.emitCSV(row, names); err != nil {
				return err
			}
		}
	}
}

func (r *reader) emitCSV(row csvRow, names []string) error {
	value, err := r.toObject(row, names)
	if err != nil {
		return r.reject(row.line, row.raw, err)
	}
	return r.emit(row.line, row.raw, value, func(name string) ([]byte, error) {
		return row.cells[slices.Index(names, name)], nil
	})
}

func (r *reader) toObject(row csvRow, names []string) ([]byte, error) {
	switch {
	case bytes.HasPrefix(row.raw, []byte(utf8BOM)):
		return nil, errors.New("the row begins with a byte-order mark, so it may be another file's header (give the files one by one)")
	case row.flaw != nil:
		return nil, row.flaw
	case !utf8.Valid(row.raw):
		return nil, errNotUTF8
	case len(names) == 0:
		return nil, errors.New("the row comes before any header")
	case len(row.cells) < len(names):
		return nil, fmt.Errorf("the row has only %d of the header's %d columns", len(row.cells), len(names))
	case row.used() > len(names):
		return nil, fmt.Errorf("the row has a value in column %d, but the header names only %d (quote a value that holds the delimiter)",
			row.used(), len(names))
	}
	size := 1
	for i, name := range names {
		size += len(name) + len(row.cells[i]) + len(`"":"",`)
	}
	if size > r.opts.MaxRecordBytes { // before escapes can multiply it
		return nil, r.tooLarge()
	}
	object := append(make([]byte, 0, size), '{')
	for i, name := range names {
		object = append(appendString(object, name), ':')
		object = append(appendString(object, row.cells[i]), ',')
	}
	object[len(object)-1] = '}'
	return object, nil
}

// appendString escapes only what JSON requires, so that the stored text can be searched as it was written.
func appendString[Text string | []byte](out []byte, text Text) []byte {
	out = append(out, '"')
	for i := range len(text) {
		switch c := text[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c >= ' ':
			out = append(out, c)
		case c == '\n':
			out = append(out, `\n`...)
		case c == '\r':
			out = append(out, `\r`...)
		case c == '\t':
			out = append(out, `\t`...)
		default:
			out = fmt.Appendf(out, `\u%04x`, c)
		}
	}
	return append(out, '"')
}
