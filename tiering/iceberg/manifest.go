package iceberg

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment"
)

// The Avro schemas of Iceberg's format 2, less the optional fields that are never set.
var (
	entrySchema = compact(`{"type":"record","name":"manifest_entry","fields":[
		{"name":"status","type":"int","field-id":0},
		{"name":"snapshot_id","type":["null","long"],"default":null,"field-id":1},
		{"name":"sequence_number","type":["null","long"],"default":null,"field-id":3},
		{"name":"file_sequence_number","type":["null","long"],"default":null,"field-id":4},
		{"name":"data_file","field-id":2,"type":{"type":"record","name":"r2","fields":[
			{"name":"content","type":"int","field-id":134},
			{"name":"file_path","type":"string","field-id":100},
			{"name":"file_format","type":"string","field-id":101},
			{"name":"partition","field-id":102,"type":{"type":"record","name":"r102","fields":[
				{"name":"partition","type":["null","int"],"default":null,"field-id":1000}]}},
			{"name":"record_count","type":"long","field-id":103},
			{"name":"file_size_in_bytes","type":"long","field-id":104},
			{"name":"lower_bounds","default":null,"field-id":125,"type":["null",{"type":"array","logicalType":"map","items":
				{"type":"record","name":"k126_v127","fields":[
					{"name":"key","type":"int","field-id":126},{"name":"value","type":"bytes","field-id":127}]}}]},
			{"name":"upper_bounds","default":null,"field-id":128,"type":["null",{"type":"array","logicalType":"map","items":
				{"type":"record","name":"k129_v130","fields":[
					{"name":"key","type":"int","field-id":129},{"name":"value","type":"bytes","field-id":130}]}}]}]}}]}`)

	listSchema = compact(`{"type":"record","name":"manifest_file","fields":[
		{"name":"manifest_path","type":"string","field-id":500},
		{"name":"manifest_length","type":"long","field-id":501},
		{"name":"partition_spec_id","type":"int","field-id":502},
		{"name":"content","type":"int","field-id":517},
		{"name":"sequence_number","type":"long","field-id":515},
		{"name":"min_sequence_number","type":"long","field-id":516},
		{"name":"added_snapshot_id","type":"long","field-id":503},
		{"name":"added_files_count","type":"int","field-id":504},
		{"name":"existing_files_count","type":"int","field-id":505},
		{"name":"deleted_files_count","type":"int","field-id":506},
		{"name":"added_rows_count","type":"long","field-id":512},
		{"name":"existing_rows_count","type":"long","field-id":513},
		{"name":"deleted_rows_count","type":"long","field-id":514},
		{"name":"partitions","default":null,"field-id":507,"type":["null",{"type":"array","element-id":508,"items":
			{"type":"record","name":"r508","fields":[
				{"name":"contains_null","type":"boolean","field-id":509},
				{"name":"lower_bound","type":["null","bytes"],"default":null,"field-id":510},
				{"name":"upper_bound","type":["null","bytes"],"default":null,"field-id":511}]}}]}]}`)
)

// compact takes the layout out of JSON whose strings hold no spaces.
func compact(text string) string { return strings.Join(strings.Fields(text), "") }

const (
	statusAdded    = 1
	contentData    = 0
	specID         = 0
	microsPerMilli = 1000
)

// manifest gathers the entries of one Iceberg manifest, in partition order.
type manifest struct {
	*storedpb.TableManifest
	entries avro
}

// add lists a segment. Its bounds leave out keys and values, so no table holds anything to erase.
func (m *manifest) add(url string, partition int32, ref *segment.SegmentRef) {
	if m.Files == 0 {
		m.MinPartition = partition
	}
	m.MaxPartition, m.Files, m.Rows = partition, m.Files+1, m.Rows+ref.Rows
	// The entry inherits its sequence numbers from the manifest list.
	a := m.entries.long(statusAdded, present, m.Number, absent, absent, contentData).text(url).text("PARQUET")
	a = a.long(present, int64(partition), ref.Rows, ref.Size)
	// A span's times count the append time where a timestamp is null, which only widens the bounds.
	m.entries = a.bounds(partition, ref.Start, ref.MinTime, ref.MinAppend).bounds(partition, ref.End-1, ref.MaxTime, ref.MaxAppend)
}

func (a avro) bounds(partition int32, offset, timestamp, appendTime int64) avro {
	a = a.long(present, 4, segment.FieldPartition).intBound(partition)
	a = a.long(segment.FieldOffset).longBound(offset)
	a = a.long(segment.FieldTimestamp).longBound(timestamp * microsPerMilli)
	return a.long(segment.FieldAppendTime).longBound(appendTime * microsPerMilli).long(endOfItems)
}

func (a avro) intBound(v int32) avro  { return binary.LittleEndian.AppendUint32(a.long(4), uint32(v)) }
func (a avro) longBound(v int64) avro { return binary.LittleEndian.AppendUint64(a.long(8), uint64(v)) }

func (m *manifest) encode() ([]byte, error) {
	return container(entrySchema, [][2]string{
		{"schema", tableSchema}, {"schema-id", "0"}, {"partition-spec", partitionFields}, {"partition-spec-id", "0"},
		{"format-version", "2"}, {"content", "data"},
	}, m.Files, m.entries)
}

// encodeList returns the manifest list of a version. url locates a file of the table.
func encodeList(index *storedpb.TableIndex, v version, url func(file string) string) ([]byte, error) {
	var entries avro
	var count int64
	for m := range manifestsOf(index) {
		entries = entries.text(url(m.GetName())).long(m.GetSize(), specID, contentData, m.GetNumber(), m.GetNumber(), m.GetNumber())
		entries = entries.long(m.GetFiles(), 0, 0, m.GetRows(), 0, 0)
		entries = append(entries.long(present, 1), 0) // One summary, which has no null.
		entries = entries.long(present).intBound(m.GetMinPartition()).long(present).intBound(m.GetMaxPartition()).long(endOfItems)
		count++
	}
	number := strconv.FormatInt(v.number(), 10)
	return container(listSchema, [][2]string{{"snapshot-id", number}, {"sequence-number", number}, {"format-version", "2"}}, count, entries)
}
