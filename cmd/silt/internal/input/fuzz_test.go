package input

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzRead(f *testing.F) {
	for _, text := range []string{
		"a\r\nb\r", `{"a":{"b":"\u00e9"},"t":1706702400}`, "[{\"a\":1},\n2]", "{\n\"a\": 1\n}", "sep=;\nTitle\n\na;t\n\"1\n\";2024-01-31",
		"x,y\n\na,b,c\nd,e,f\n", "\xff\xfea\x00\n\x00", toGzip("a,b\n1,2"), toZstd("[1]"),
	} {
		for mode := range uint8(12) {
			f.Add([]byte(text), mode)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, mode uint8) {
		opts := []Options{{}, {KeyField: "a.b"}, {TimeField: "t"}, {HeaderLine: 2}}[mode/3%4]
		opts.Format, opts.MaxRecordBytes = []string{"lines", "jsonl", "csv"}[mode%3], 200
		line, ended := 1, false
		for row, err := range Read("f", bytes.NewReader(data), opts) {
			var bad *RowError
			switch {
			case ended:
				t.Fatal("something follows an error that ends the input")
			case errors.As(err, &bad):
				row.Line = bad.Line
			case err != nil:
				ended = true
				continue
			case len(row.Value) == 0 || len(row.Key)+len(row.Value) > opts.MaxRecordBytes:
				t.Fatalf("a value of %d bytes", len(row.Value))
			case opts.Format != "lines" && (!json.Valid(row.Value) || !utf8.Valid(row.Value)):
				t.Fatalf("%q is not JSON", row.Value)
			}
			if row.Line < line {
				t.Fatalf("line %d follows line %d", row.Line, line)
			}
			line = row.Line
		}
	})
}

// What the standard library writes as CSV or as an array comes back unchanged, key and all.
func FuzzRoundTrip(f *testing.F) {
	f.Add("a,\"b\"\r\n", " \\];\t|\x00")
	f.Add("a,\"b\x02\x00\n", "")
	f.Fuzz(func(t *testing.T, a, b string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) || isBlank([]byte(a+b)) {
			return
		}
		want := map[string]string{"a": a, "b": b}
		var table strings.Builder
		err := csv.NewWriter(&table).WriteAll([][]string{{"a", "b"}, {a, b}, {a, b}})
		array, arrayErr := json.MarshalIndent([]any{want, want}, "", " ")
		if err := errors.Join(err, arrayErr); err != nil {
			t.Fatal(err)
		}
		for name, text := range map[string]string{"f.csv": table.String(), "f.json": string(array)} {
			rows := 0
			for row, err := range Read(name, strings.NewReader(text), Options{KeyField: "b"}) {
				var got map[string]string
				if err != nil || json.Unmarshal(row.Value, &got) != nil || !maps.Equal(got, want) || string(row.Key) != b {
					t.Fatalf("%q gave key %q, value %q, error %v", text, row.Key, row.Value, err)
				}
				rows++
			}
			if rows != 2 {
				t.Fatalf("%q gave %d rows", text, rows)
			}
		}
	})
}
