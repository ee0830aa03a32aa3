package archive

import (
	"context"
	"iter"
	"strings"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/silt/silt/client"
)

// Schema returns the schema of the Arrow batches: a column for each field of a record but its topic.
func Schema() *arrow.Schema {
	header := arrow.StructOf(
		arrow.Field{Name: "key", Type: arrow.BinaryTypes.String},
		arrow.Field{Name: "value", Type: arrow.BinaryTypes.Binary, Nullable: true},
	)
	return arrow.NewSchema([]arrow.Field{
		{Name: "partition", Type: arrow.PrimitiveTypes.Int32},
		{Name: "offset", Type: arrow.PrimitiveTypes.Int64},
		{Name: "timestamp", Type: arrow.FixedWidthTypes.Timestamp_ms, Nullable: true},
		{Name: "key", Type: arrow.BinaryTypes.Binary, Nullable: true},
		{Name: "value", Type: arrow.BinaryTypes.Binary, Nullable: true},
		{Name: "headers", Type: arrow.ListOf(header)},
	}, nil)
}

// ReadArrow is ReadBatches as Arrow batches.
func (b *Bucket) ReadArrow(ctx context.Context, topic string, options ...client.ReadOption) iter.Seq2[arrow.Record, error] {
	return Arrow(b.ReadBatches(ctx, topic, options...))
}

// Arrow turns any read, such as ReadThrough, into Arrow batches. Each is released when the loop
// goes on: call Retain to keep it.
func Arrow(batches iter.Seq2[[]client.Record, error]) iter.Seq2[arrow.Record, error] {
	return func(yield func(arrow.Record, error) bool) {
		for records, err := range batches {
			if err != nil {
				yield(nil, err)
				return
			}
			batch := ToArrow(records)
			more := yield(batch, nil)
			batch.Release()
			if !more {
				return
			}
		}
	}
}

// ToArrow copies records, of under 2 GiB together, into a batch that the caller must release.
func ToArrow(records []client.Record) arrow.Record {
	b := array.NewRecordBuilder(memory.DefaultAllocator, Schema())
	defer b.Release()
	b.Reserve(len(records))
	partitions, offsets := b.Field(0).(*array.Int32Builder), b.Field(1).(*array.Int64Builder)
	times := b.Field(2).(*array.TimestampBuilder)
	keys, values := b.Field(3).(*array.BinaryBuilder), b.Field(4).(*array.BinaryBuilder)
	headers := b.Field(5).(*array.ListBuilder)
	header := headers.ValueBuilder().(*array.StructBuilder)
	headerKeys, headerValues := header.FieldBuilder(0).(*array.StringBuilder), header.FieldBuilder(1).(*array.BinaryBuilder)

	valueBytes := 0
	for i := range records {
		valueBytes += len(records[i].Value)
	}
	values.ReserveData(valueBytes)
	for i := range records {
		r := &records[i]
		partitions.Append(r.Partition)
		offsets.Append(r.Offset)
		if r.Timestamp.IsZero() {
			times.AppendNull()
		} else {
			times.Append(arrow.Timestamp(r.Timestamp.UnixMilli()))
		}
		appendBinary(keys, r.Key)
		appendBinary(values, r.Value)
		headers.Append(true)
		for _, h := range r.Headers {
			header.Append(true)
			headerKeys.Append(strings.ToValidUTF8(h.Key, "\uFFFD"))
			appendBinary(headerValues, h.Value)
		}
	}
	return b.NewRecord()
}

func appendBinary(b *array.BinaryBuilder, data []byte) {
	if data == nil {
		b.AppendNull()
	} else {
		b.Append(data)
	}
}
