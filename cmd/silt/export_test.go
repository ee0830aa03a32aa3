package main

import (
	"bytes"
	"context"
	"io"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
	parquetfile "github.com/apache/arrow/go/v17/parquet/file"
	"github.com/apache/arrow/go/v17/parquet/pqarrow"

	"github.com/silt/silt/client"
)

func testExport(t *testing.T, sh shell, bucket string) {
	sh.start("topic create out").exits(0)
	sh.start("topic create none").exits(0)
	sh.withInput("=1+1\n\xff\n").start("produce out --key @k -H a=b").exits(0)
	sh.start("archive flush out").exits(0)
	dir := t.TempDir()
	export := func(line, name string) []byte {
		path := filepath.Join(dir, name)
		sh.start("export "+line+" --yes --out", path).exits(0, "Wrote")
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	const values = `["=1+1" "\xff"]`
	for _, line := range []string{"out", "out --bucket " + bucket} {
		sh.start("read out --json").prints(string(export(line, "a.jsonl")))
		sh.start("read out --json").prints(string(export(line+" --until 0:9", "a.jsonl")))
		text := regexp.MustCompile(`\d{4}-[^,]+Z`).ReplaceAllString(string(export(line, "a.csv")), "T")
		const headers = `"[{""key"":""a"",""value"":""b""}]"`
		if text != strings.Join(csvColumns, ",")+"\n0,0,T,'@k,'=1+1,"+headers+",,\n0,1,T,'@k,,"+headers+",,/w==\n" {
			t.Errorf("the CSV is\n%s", text)
		}
		table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(export(line, "a.parquet")), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
		if err != nil || table.Column(4).Data().Chunk(0).String() != values {
			t.Errorf("the Parquet file is %v, %v", table, err)
		}
		file, err := ipc.NewFileReader(bytes.NewReader(export(line, "a.arrow")))
		if err != nil {
			t.Fatal(err)
		}
		if batch, err := file.Record(0); err != nil || batch.Column(4).String() != values {
			t.Errorf("the Arrow file has %v, %v", batch, err)
		}
	}
	if file, err := ipc.NewFileReader(bytes.NewReader(export("none", "a.arrow"))); err != nil || file.NumRecords() != 0 {
		t.Errorf("an empty topic gave %v, %v", file, err)
	}
	sh.start("export out --out - --format csv --from 0:2").prints(strings.Join(csvColumns, ",") + "\n")
	sh.start("export none --out", filepath.Join(dir, "a.csv")).exits(exitRefused, "exists", "--yes")
	sh.start("export out --out", filepath.Join(dir, "a.txt")).exits(exitUsage, "parquet")
	sh.start("export out --format csv --out", dir).exits(exitUsage, "not a regular file")
	sh.answering("").start("export out --out - --format parquet").exits(exitUsage, "not text")
	if left, _ := os.ReadDir(dir); len(left) != 4 {
		t.Errorf("the folder holds %v", left)
	}
	full := sh
	full.stdout = fullDisk{}
	for format := range exportFormats {
		full.start("export out --out - --format", format).exits(exitFailed, "no space")
		full.start("export none --out - --format", format).exits(map[bool]int{true: 0, false: exitFailed}[format == "jsonl"])
	}
}

// exportOf exports what read yields, with standard error on a terminal.
func exportOf(t *testing.T, format string, stderr io.Writer, read iter.Seq2[[]client.Record, error]) []byte {
	e := &exporting{app: &app{stderr: &stream{w: stderr, terminal: true}}, format: format, out: "file"}
	from := source{read: func(context.Context, string, ...client.ReadOption) iter.Seq2[[]client.Record, error] { return read }}
	var file bytes.Buffer
	if err := e.write(t.Context(), from, "t", &file); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func TestALongExportShowsProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stderr output
		exportOf(t, "jsonl", &stderr, func(yield func([]client.Record, error) bool) {
			for _, want := range []string{"600 records exported", "1,200 records exported"} {
				yield(make([]client.Record, 600), nil)
				stderr.await(t, want)
			}
		})
		if !strings.HasSuffix(stderr.String(), eraseLine) {
			t.Errorf("the progress line stays: %q", stderr.String())
		}
	})
}

func TestALargeExportOfBorrowedRecordsComesInRowGroups(t *testing.T) {
	const records = 20
	value := make([]byte, columnarBytes/8)
	data := exportOf(t, "parquet", io.Discard, func(yield func([]client.Record, error) bool) {
		for i := range records {
			value[0] = byte(i)
			yield([]client.Record{{Offset: int64(i), Value: value}}, nil)
		}
	})
	footer, err := parquetfile.NewParquetReader(bytes.NewReader(data))
	if err != nil || footer.NumRowGroups() != 3 {
		t.Fatalf("the footer is %v, %v", footer, err)
	}
	table, err := pqarrow.ReadTable(t.Context(), bytes.NewReader(data), nil, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil || table.NumRows() != records {
		t.Fatalf("read %v", err)
	}
	for i := range records {
		if got := table.Column(4).Data().Chunk(0).(*array.Binary).Value(i); len(got) != len(value) || got[0] != byte(i) {
			t.Errorf("record %d has %d bytes, which begin with %d", i, len(got), got[0])
		}
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestDefuse(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "plain": "plain", `{"a":-1,"b":"x=y"}`: `{"a":-1,"b":"x=y"}`, "2026-01-05": "2026-01-05",
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1", "'quoted": "''quoted",
		"  =1": "'  =1", "\ufeff=1": "'\ufeff=1", `"=1`: `'"=1`, "\t=1": "\t'=1", "\r=1": "\r'=1", "a;=1\n@b": "a;'=1\n'@b",
	} {
		if got := defuse(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func FuzzDefuse(f *testing.F) {
	f.Add("=a;'b\n -c")
	formula, added := regexp.MustCompile(`(^|[;\t\r\n])[ "]*[=+@-]`), regexp.MustCompile(`(^|[;\t\r\n])'`)
	f.Fuzz(func(t *testing.T, text string) {
		if got := defuse(text); formula.MatchString(got) || added.ReplaceAllString(got, "$1") != text {
			t.Fatalf("%q became %q", text, got)
		}
	})
}
