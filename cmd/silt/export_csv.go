package main

import (
	"bytes"
	"encoding/base64"
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/silt/silt/client"
)

var csvColumns = []string{"partition", "offset", "timestamp", "key", "value", "headers", "key_base64", "value_base64"}

func openCSV(w io.Writer) (encoder, error) {
	rows := csv.NewWriter(w)
	flush := func() error {
		rows.Flush()
		return rows.Error()
	}
	return encoder{finish: flush, write: func(records []client.Record) error {
		for i := range records {
			row, err := csvRow(&records[i])
			if err == nil {
				err = rows.Write(row)
			}
			if err != nil {
				return err
			}
		}
		return flush()
	}}, rows.Write(csvColumns)
}

func csvRow(r *client.Record) ([]string, error) {
	var timestamp string
	var headers bytes.Buffer
	if !r.Timestamp.IsZero() {
		timestamp = r.Timestamp.UTC().Format(timestampLayout)
	}
	if len(r.Headers) > 0 {
		if err := newJSONEncoder(&headers).Encode(headersToJSON(r.Headers)); err != nil {
			return nil, err
		}
	}
	key, key64 := csvCells(r.Key)
	value, value64 := csvCells(r.Value)
	row := []string{
		strconv.Itoa(int(r.Partition)), strconv.FormatInt(r.Offset, 10), timestamp, key, value, strings.TrimSpace(headers.String()), key64, value64,
	}
	for i := range row {
		row[i] = defuse(row[i])
	}
	return row, nil
}

func csvCells(data []byte) (text, binary string) {
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return string(data), ""
	}
	return "", base64.StdEncoding.EncodeToString(data)
}

const (
	// formulaStarts has the full-width forms, which some spreadsheets accept too.
	formulaStarts = "=+-@＝＋－＠"
	// cellBreaks start a new cell in a spreadsheet that expects another delimiter than the comma.
	cellBreaks = ";\t\r\n"
)

// defuse puts a ' wherever a spreadsheet could take a cell to begin with a formula. One that begins
// with ' gets another, so that dropping the ' at the start and after each break restores the text.
func defuse(text string) string {
	var out strings.Builder
	for rest := text; rest != ""; {
		end := len(rest)
		if i := strings.IndexAny(rest, cellBreaks); i >= 0 {
			end = i + 1
		}
		cell := rest[:end]
		first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(cell, ignorable))
		if cell[0] == '\'' || strings.ContainsRune(formulaStarts, first) {
			out.WriteByte('\'')
		}
		out.WriteString(cell)
		rest = rest[end:]
	}
	return out.String()
}

// ignorable reports whether a spreadsheet may drop r from the start of a cell.
func ignorable(r rune) bool { return r == '"' || unicode.IsSpace(r) || !unicode.IsGraphic(r) }
