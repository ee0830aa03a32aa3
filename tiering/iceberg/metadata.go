package iceberg

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment"
)

// The ids are the segment's field ids.
var tableSchema = compact(`{"type":"struct","schema-id":0,"fields":[
	{"id":1,"name":"partition","required":true,"type":"int"},
	{"id":2,"name":"offset","required":true,"type":"long"},
	{"id":3,"name":"timestamp","required":false,"type":"timestamptz"},
	{"id":4,"name":"append_time","required":true,"type":"timestamptz"},
	{"id":5,"name":"key","required":false,"type":"binary"},
	{"id":6,"name":"value","required":false,"type":"binary"},
	{"id":7,"name":"headers","required":true,"type":{"type":"list","element-id":13,"element-required":true,"element":{"type":"struct","fields":[
		{"id":14,"name":"key","required":true,"type":"string"},
		{"id":15,"name":"value","required":false,"type":"binary"}]}}},
	{"id":8,"name":"producer_id","required":false,"type":"long"},
	{"id":9,"name":"producer_epoch","required":false,"type":"int"},
	{"id":10,"name":"sequence","required":false,"type":"int"},
	{"id":11,"name":"leader_epoch","required":false,"type":"int"},
	{"id":12,"name":"attributes","required":false,"type":"int"}]}`)

const (
	partitionFields  = `[{"name":"partition","transform":"identity","source-id":1,"field-id":1000}]`
	partitionFieldID = 1000
)

// encodeMetadata returns the metadata file of a version. It has one Iceberg snapshot and no
// history, since the segments of earlier ones are deleted.
func encodeMetadata(topicID, location, listURL string, v version, at time.Time, index *storedpb.TableIndex) ([]byte, error) {
	type object = map[string]any
	var files, rows int64
	for m := range manifestsOf(index) {
		files, rows = files+m.GetFiles(), rows+m.GetRows()
	}
	number := v.number()
	return json.Marshal(object{
		"format-version":        2,
		"table-uuid":            topicID,
		"location":              location,
		"last-sequence-number":  number,
		"last-updated-ms":       at.UnixMilli(),
		"last-column-id":        segment.FieldHeaderValue,
		"schemas":               []json.RawMessage{json.RawMessage(tableSchema)},
		"current-schema-id":     0,
		"partition-specs":       []object{{"spec-id": specID, "fields": json.RawMessage(partitionFields)}},
		"default-spec-id":       specID,
		"last-partition-id":     partitionFieldID,
		"sort-orders":           []object{{"order-id": 0, "fields": []object{}}},
		"default-sort-order-id": 0,
		"properties": object{
			// The segments are the log itself, so Iceberg's tools must not expire or purge them.
			"gc.enabled": "false",
			// Older releases of Iceberg's vectorized reader for Spark refuse delta-encoded columns.
			"read.parquet.vectorization.enabled": "false",
		},
		"current-snapshot-id": number,
		"refs":                object{"main": object{"snapshot-id": number, "type": "branch"}},
		"snapshots": []object{{
			"snapshot-id": number, "sequence-number": number, "timestamp-ms": at.UnixMilli(), "schema-id": 0, "manifest-list": listURL,
			"summary": object{"operation": "overwrite", "total-data-files": strconv.FormatInt(files, 10), "total-records": strconv.FormatInt(rows, 10)},
		}},
		"snapshot-log": []object{{"snapshot-id": number, "timestamp-ms": at.UnixMilli()}},
		"metadata-log": []object{},
	})
}
