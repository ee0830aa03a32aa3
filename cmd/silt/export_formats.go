package main

import (
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/parquet"
	"github.com/apache/arrow/go/v17/parquet/compress"
	"github.com/apache/arrow/go/v17/parquet/pqarrow"

	"github.com/silt/silt/client"
	"github.com/silt/silt/client/archive"
)

// encoder writes records in one format.
type encoder struct {
	write  func([]client.Record) error
	finish func() error
}

var exportFormats = map[string]struct {
	open   func(io.Writer) (encoder, error)
	binary bool
}{
	"parquet": {openParquet, true}, "arrow": {openArrow, true}, "jsonl": {openJSONLines, false}, "csv": {openCSV, false},
}

func openJSONLines(w io.Writer) (encoder, error) {
	lines := newJSONEncoder(w)
	return encoder{finish: func() error { return nil }, write: func(records []client.Record) error {
		for i := range records {
			if err := lines.Encode(recordToJSON(&records[i])); err != nil {
				return err
			}
		}
		return nil
	}}, nil
}

func openParquet(w io.Writer) (encoder, error) {
	properties := parquet.NewWriterProperties(
		parquet.WithCompression(compress.Codecs.Zstd), parquet.WithDictionaryFor("value", false), parquet.WithStatsFor("value", false),
	)
	file, err := pqarrow.NewFileWriter(archive.Schema(), w, properties, pqarrow.DefaultWriterProps())
	if err != nil {
		return encoder{}, err
	}
	return columnar(file.Write, file.Close), nil
}

func openArrow(w io.Writer) (encoder, error) {
	file, err := ipc.NewFileWriter(&positioned{w: w}, ipc.WithSchema(archive.Schema()))
	if err != nil {
		return encoder{}, err
	}
	return columnar(file.Write, file.Close), nil
}

// A row group or an Arrow batch ends at columnarBytes, counting recordOverhead for each record.
const (
	columnarBytes  = 16 << 20
	recordOverhead = 128
)

// columnar gathers records, since they can come a few at a time and small row groups read slowly.
func columnar(write func(arrow.Record) error, finish func() error) encoder {
	var held []client.Record
	size := 0
	flush := func() error {
		if len(held) == 0 {
			return nil
		}
		batch := archive.ToArrow(held)
		defer batch.Release()
		held, size = nil, 0
		return write(batch)
	}
	return encoder{
		write: func(records []client.Record) error {
			for _, r := range records {
				// They are only borrowed.
				r = cloneRecord(r)
				held, size = append(held, r), size+len(r.Key)+len(r.Value)+recordOverhead
				for _, h := range r.Headers {
					size += len(h.Key) + len(h.Value) + recordOverhead
				}
				if size >= columnarBytes {
					if err := flush(); err != nil {
						return err
					}
				}
			}
			return nil
		},
		finish: func() error {
			if err := flush(); err != nil {
				return err
			}
			return finish()
		},
	}
}

func cloneRecord(r client.Record) client.Record {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i := range r.Headers {
		r.Headers[i].Value = bytes.Clone(r.Headers[i].Value)
	}
	return r
}

// positioned lets Arrow's file writer, which seeks only to learn its position, write to a pipe.
type positioned struct {
	w  io.Writer
	at int64
}

func (p *positioned) Write(data []byte) (int, error) {
	n, err := p.w.Write(data)
	p.at += int64(n)
	return n, err
}

func (p *positioned) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekCurrent {
		return 0, errors.ErrUnsupported
	}
	return p.at, nil
}
