//go:build integration

package iceberg

import (
	"bytes"
	"os/exec"
	"testing"

	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
	"github.com/silt/silt/tiering/bucket"
	"github.com/silt/silt/tiering/tree"
)

const scans = `
import sys
from pyiceberg.table import StaticTable
print(StaticTable.from_metadata(sys.argv[1]).scan().to_arrow().num_rows)
table = StaticTable.from_metadata(sys.argv[2])
for where in ["true", "partition = 1", "partition = 0 and offset >= 195", "append_time < '1970-01-01T00:00:05+00:00'", "timestamp is null"]:
    scan = table.scan(row_filter=where)
    print(len(list(scan.plan_files())), scan.to_arrow().num_rows)
row = table.scan(row_filter="partition = 1 and offset = 7").to_arrow().to_pylist()[0]
print(row["key"], row["value"], row["headers"], row["timestamp"].isoformat(), row["producer_id"])
`

func TestPyicebergReadsAndPrunes(t *testing.T) {
	w := newWorld(t, must(bucket.Open(t.TempDir(), bucket.S3Options{})), 2)
	empty := w.publish()
	for p, count := range []int64{20, 2} {
		for i := range count {
			var data bytes.Buffer
			writer := segment.NewSegmentWriter(&data, "c", partition(p), i*offsetsEach)
			for offset := i * offsetsEach; offset < (i+1)*offsetsEach; offset++ {
				r := batch.Record{Offset: offset, Timestamp: offset - 1, Key: []byte("k"), Headers: []batch.Header{{Key: "h", Value: []byte("v")}}}
				must(0, writer.Add(segment.Row{Record: r, AppendTime: offset * 1000, Producer: batch.NoProducer, LeaderEpoch: -1}))
			}
			ref := must(writer.Finish(w.name(i, 0), (i+1)*offsetsEach))
			must(0, w.store.Put(t.Context(), ref.Name, bytes.NewReader(data.Bytes()), ref.Size))
			w.edit(p, tree.Change{Append: []segment.SegmentRef{ref}})
		}
		w.publish()
	}
	// The second table is found through its hint.
	got, err := exec.CommandContext(t.Context(), "python3", "-c", scans, w.store.URL(empty), w.store.URL(Prefix+topicID)).CombinedOutput()
	want := "0\n22 220\n2 20\n1 5\n2 10\n22 2\nb'k' None [{'key': 'h', 'value': b'v'}] 1970-01-01T00:00:00.006000+00:00 None\n"
	if err != nil || string(got) != want {
		t.Fatalf("%v\n%s\nwant\n%s", err, got, want)
	}
}
