package segment

import (
	"strconv"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/memory"

	"github.com/silt/silt/segment/batch"
)

// ArrowSchema returns a segment's columns, with their field ids.
func ArrowSchema() *arrow.Schema {
	field := func(name string, id int, kind arrow.DataType, nullable bool) arrow.Field {
		return arrow.Field{Name: name, Type: kind, Nullable: nullable, Metadata: arrow.MetadataFrom(map[string]string{"PARQUET:field_id": strconv.Itoa(id)})}
	}
	ints, longs, binary := arrow.PrimitiveTypes.Int32, arrow.PrimitiveTypes.Int64, arrow.BinaryTypes.Binary
	times := &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}
	header := arrow.StructOf(field("key", FieldHeaderKey, arrow.BinaryTypes.String, false), field("value", FieldHeaderValue, binary, true))
	return arrow.NewSchema([]arrow.Field{
		field("partition", FieldPartition, ints, false),
		field("offset", FieldOffset, longs, false),
		field("timestamp", FieldTimestamp, times, true),
		field("append_time", FieldAppendTime, times, false),
		field("key", FieldKey, binary, true),
		field("value", FieldValue, binary, true),
		field("headers", FieldHeaders, arrow.ListOfField(field("element", FieldHeader, header, false)), false),
		field("producer_id", FieldProducerID, longs, true),
		field("producer_epoch", FieldProducerEpoch, ints, true),
		field("sequence", FieldSequence, ints, true),
		field("leader_epoch", FieldLeaderEpoch, ints, true),
		field("attributes", FieldAttributes, ints, true),
	}, nil)
}

// ArrowRecord copies rows of a partition into a record of ArrowSchema, which the caller releases.
func ArrowRecord(mem memory.Allocator, partition int32, rows []Row) arrow.Record {
	b := array.NewRecordBuilder(mem, ArrowSchema())
	defer b.Release()
	b.Reserve(len(rows))
	// The top-level fields are numbered in order, from 1.
	ints := func(id int) *array.Int32Builder { return b.Field(id - 1).(*array.Int32Builder) }
	longs := func(id int) *array.Int64Builder { return b.Field(id - 1).(*array.Int64Builder) }
	times := func(id int) *array.TimestampBuilder { return b.Field(id - 1).(*array.TimestampBuilder) }
	keys, values := b.Field(FieldKey-1).(*array.BinaryBuilder), b.Field(FieldValue-1).(*array.BinaryBuilder)
	headers := b.Field(FieldHeaders - 1).(*array.ListBuilder)
	header := headers.ValueBuilder().(*array.StructBuilder)
	valueBytes := 0
	for i := range rows {
		valueBytes += len(rows[i].Value)
	}
	values.ReserveData(valueBytes)
	for i := range rows {
		r := &rows[i]
		ints(FieldPartition).Append(partition)
		longs(FieldOffset).Append(r.Offset)
		appendIf(times(FieldTimestamp), arrow.Timestamp(r.Timestamp*microsPerMilli), r.Timestamp != batch.NoTimestamp)
		times(FieldAppendTime).Append(arrow.Timestamp(r.AppendTime * microsPerMilli))
		appendIf(keys, r.Key, r.Key != nil)
		appendIf(values, r.Value, r.Value != nil)
		headers.Append(true)
		for _, h := range r.Headers {
			header.Append(true)
			header.FieldBuilder(0).(*array.StringBuilder).Append(h.Key)
			appendIf(header.FieldBuilder(1).(*array.BinaryBuilder), h.Value, h.Value != nil)
		}
		idempotent := r.Producer.ID != batch.NoProducer.ID
		appendIf(longs(FieldProducerID), r.Producer.ID, idempotent)
		appendIf(ints(FieldProducerEpoch), int32(r.Producer.Epoch), idempotent)
		appendIf(ints(FieldSequence), r.Producer.Sequence, idempotent)
		appendIf(ints(FieldLeaderEpoch), r.LeaderEpoch, r.LeaderEpoch != -1)
		appendIf(ints(FieldAttributes), int32(r.Attributes), r.Attributes != 0)
	}
	return b.NewRecord()
}

type nullable[T any] interface {
	Append(T)
	AppendNull()
}

func appendIf[T any](b nullable[T], v T, present bool) {
	if present {
		b.Append(v)
	} else {
		b.AppendNull()
	}
}
