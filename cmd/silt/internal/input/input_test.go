package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"unicode/utf16"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// transcript tells all that a read gave, an event a line.
func transcript(name string, r io.Reader, opts Options) (events []string) {
	opts.Notice = func(message string) { events = append(events, "notice "+strings.TrimPrefix(message, name+", ")) }
	for row, err := range Read(name, r, opts) {
		var bad *RowError
		switch {
		case errors.As(err, &bad):
			events = append(events, fmt.Sprintf("bad %d <%s> %v", bad.Line, bad.Raw, bad.Cause))
		case err != nil:
			events = append(events, "error "+strings.TrimPrefix(err.Error(), name+", "))
		case row.Key != nil:
			events = append(events, fmt.Sprintf("%d <%s> %s", row.Line, row.Key, row.Value))
		default:
			events = append(events, fmt.Sprintf("%d %s", row.Line, row.Value))
		}
	}
	return events
}

// A story is an input and its transcript. An event that ends in "…" gives only the start.
type story struct {
	about, text string
	opts        Options
	want        []string
}

func tell(about, text string, opts Options, want ...string) story {
	return story{about, text, opts, want}
}

func check(t *testing.T, name string, stories ...story) {
	t.Helper()
	for _, s := range stories {
		got := transcript(name, strings.NewReader(s.text), s.opts)
		if !slices.EqualFunc(got, s.want, func(got, want string) bool {
			start, partial := strings.CutSuffix(want, "…")
			return got == want || partial && strings.HasPrefix(got, start)
		}) {
			t.Errorf("%s:\n got %.300q\nwant %q", s.about, got, s.want)
		}
	}
}

func toUTF16(order binary.AppendByteOrder, text string) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func toGzip(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	if _, err := io.WriteString(w, text); errors.Join(err, w.Close()) != nil {
		panic("gzip failed in memory")
	}
	return out.String()
}

func toZstd(text string) string { return string(zstd.EncodeTo(nil, []byte(text))) }

func values(t *testing.T, name string, r io.Reader, opts Options) (values []string) {
	t.Helper()
	for row, err := range Read(name, r, opts) {
		if err != nil {
			t.Fatal(err)
		}
		values = append(values, string(row.Value))
	}
	return values
}

func TestEveryWayOfSavingGivesTheSameRecords(t *testing.T) {
	want := []string{`{"id":"1","name":"Zoë 🙂"}`, `{"id":"2","name":"a, b"}`}
	lines := strings.Join(want, "\n") + "\n"
	files := map[string]string{
		"a.txt": lines, "a.NDJSON": lines, "a.jsonl.gz": lines,
		"a.json": "[\n  " + want[0] + ",\n  " + want[1] + "\n]\n",
		"a.csv":  "id,name\n1,Zoë 🙂\n2,\"a, b\"\n", "a.tsv.zst": "id\tname\n1\tZoë 🙂\n2\ta, b\n",
	}
	ways := map[string]func(string) string{
		"BOM":             func(s string) string { return utf8BOM + s },
		"CRLF":            strings.NewReplacer("\n", "\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"blank lines":     func(s string) string { return "\n" + strings.ReplaceAll(s, "\n", "\n\n \t\n") },
		"no last newline": strings.TrimSpace,
		"UTF-16LE":        func(s string) string { return toUTF16(binary.LittleEndian, utf8BOM+s) },
		"UTF-16BE":        func(s string) string { return toUTF16(binary.BigEndian, utf8BOM+s) },
		"bare UTF-16LE":   func(s string) string { return toUTF16(binary.LittleEndian, s) },
		"bare UTF-16BE":   func(s string) string { return toUTF16(binary.BigEndian, s) },
		"two gzips":       func(s string) string { return toGzip(s[:9]) + toGzip(s[9:]) },
		"UTF-16 in zstd":  func(s string) string { return toZstd(toUTF16(binary.LittleEndian, utf8BOM+s)) },
	}
	for name, text := range files {
		for way, save := range ways {
			t.Run(name+" "+way, func(t *testing.T) {
				saved := save(text)
				for _, r := range []io.Reader{strings.NewReader(saved), iotest.OneByteReader(strings.NewReader(saved))} {
					if got := values(t, name, r, Options{}); !slices.Equal(got, want) {
						t.Errorf("got %q", got)
					}
				}
			})
		}
	}
}

func TestLines(t *testing.T) {
	var none Options
	long := strings.Repeat("x", 2*windowBytes+1)
	check(t, "a.log",
		tell("empty", "", none),
		tell("bytes as they are", " a \n\n\xff\x00b\r\n[1]", none, "1  a ", "3 \xff\x00b", "4 [1]"),
		tell("JSON over several lines", "[\n1\n[", none, "notice line 1: each line becomes a record…", "1 [", "2 1", "3 ["),
		tell("CR as data", "1%\r2%\nb\rc\n", none, "1 1%\r2%", "2 b\rc"),
		tell("CR as the end", "a\rb\r", none, "1 a", "notice line 1: lines end in a lone CR", "2 b"),
		tell("longer than the window", long+"\r\nb\rc\n", none, "1 "+long, "2 b\rc"),
		tell("at the limit and past it", "abc\nabcd\nb", Options{MaxRecordBytes: 3},
			"1 abc", "bad 2 <abcd> the record is over the limit of 3 bytes…", "3 b"),
		tell("a field makes it JSON", "{\"k\":1}\nplain", Options{KeyField: "k"}, `1 <1> {"k":1}`, "bad 2 <plain> not valid JSON…"),
		tell("bare UTF-16 in Cyrillic", toUTF16(binary.LittleEndian, "да\nнет"), none, "notice line 1: read as UTF-16…", "1 да", "2 нет"),
		tell("a NUL before the end is not UTF-16", "ab\x00\n", none, "1 ab\x00"),
		tell("nor are control bytes", "x\x02\x00\ny\x02\x00\n", none, "1 x\x02\x00", "2 y\x02\x00"),
		tell("half a pair", "\xff\xfea\x00\n\x00\x00\xd8b\x00", none, "1 a", "error line 2: the UTF-16 text is damaged…"),
		tell("half a unit", "\xff\xfea\x00\n\x00b", none, "1 a", "error line 2: the UTF-16 text ends in the middle…"),
		tell("a spreadsheet", "PK\x03\x04", none, "error line 1: the input is a zip archive…"),
		tell("CSV flags", "a;b", Options{Delimiter: ";"}, "error line 1: --delimiter and --header-line are for CSV…"),
		tell("unknown format", "", Options{Format: "xml"}, `error unknown format "xml"…`),
	)
}

func TestEveryCutOfACompressedFileIsAnError(t *testing.T) {
	for name, whole := range map[string]string{"a.gz": toGzip("one\ntwo\nthree"), "a.zst": toZstd("one\ntwo\nthree")} {
		for n := range len(whole) {
			got := transcript(name, strings.NewReader(whole[:n]), Options{})
			last := len(got) - 1
			if last < 0 || last > 2 || !strings.Contains(got[last], "cut short") || !slices.Equal(got[:last], []string{"1 one", "2 two"}[:last]) {
				t.Errorf("%s cut to %d bytes gave %q", name, n, got)
			}
		}
	}
}

func TestAFailedReadIsNeverTheEndOfARow(t *testing.T) {
	failure := errors.New("disk on fire")
	for name, text := range map[string]string{"a.txt": "ab", "a.jsonl": "12", "a.json": "[12", "a.csv": "a,b\n1,2", "b.csv": "a"} {
		got := transcript(name, io.MultiReader(strings.NewReader(text), iotest.ErrReader(failure)), Options{})
		if len(got) != 1 || !strings.HasSuffix(got[0], failure.Error()) {
			t.Errorf("%s gave %q", name, got)
		}
	}
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestAnEndlessRowEndsTheInput(t *testing.T) {
	for name, start := range map[string]string{"a.txt": "", "a.json": `["`, "a.csv": "a,b\n1,\""} {
		got := transcript(name, io.MultiReader(strings.NewReader(start), endless('x')), Options{})
		if len(got) != 1 || !strings.HasSuffix(got[0], errRowTooLong.Error()) {
			t.Errorf("%s gave %.200q", name, got)
		}
	}
}

func TestARowIsYieldedAsSoonAsItArrives(t *testing.T) {
	for _, pipe := range []struct {
		format string
		writes []string // each completes one row
	}{
		{"lines", []string{"a\n", "b\n"}},
		{"lines", []string{"P\r", "\nb\r\n"}},
		{"lines", []string{toUTF16(binary.LittleEndian, "a\n"), toUTF16(binary.LittleEndian, "b\n")}},
		{"lines", []string{toGzip("a\n"), toGzip("b\n")}},
		{"lines", []string{toZstd("a\n"), toZstd("b\n")}},
		{"jsonl", []string{"1\n", "{\n}\n", "{}\r"}},
		{"jsonl", []string{"[\n{}", ",{}", ",1]"}},
		{"csv", []string{"Title\na;b\n1;2\n", "3;\"4\n5\"\r"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, w := io.Pipe()
			defer func() { _ = w.Close() }()
			results := make(chan error, 10)
			go func() {
				for _, err := range Read("-", r, Options{Format: pipe.format}) {
					results <- err
				}
			}()
			for _, text := range pipe.writes {
				_, _ = io.WriteString(w, text)
				if synctest.Wait(); len(results) != 1 || <-results != nil {
					t.Fatalf("%s: no row after %q", pipe.format, text)
				}
			}
		})
	}
}

func TestErrorsNameStandardInput(t *testing.T) {
	var got string
	for _, err := range Read("-", strings.NewReader("\nx\ny\n"), Options{Format: "jsonl"}) {
		got = err.Error()
		break
	}
	if !strings.HasPrefix(got, "standard input, line 2: not valid JSON") {
		t.Fatalf("got %q", got)
	}
}
