package rpc

import (
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// Both counts must agree with what decoding then allocates.
func FuzzItems(f *testing.F) {
	f.Add([]byte(`{"topic":"[,\"]\\","records":[{"headers":[{"key":"a,b"}, {}],"value":""},{"headers":[ ]}]}`))
	f.Add([]byte(`{"partitions":[0,300,-1]}`))
	f.Add([]byte("\x10\x01\x12\x02\x80\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		produce, seek := &siltv1.ProduceRequest{}, &siltv1.SeekRequest{}
		for m, decoded := range map[proto.Message]func() int{
			seek: func() int { return len(seek.GetPartitions()) },
			produce: func() (n int) {
				for _, r := range produce.GetRecords() {
					n += 1 + len(r.GetHeaders())
				}
				return n
			},
		} {
			binary := data
			if got := jsonItems(data); protojson.Unmarshal(data, m) == nil {
				if got != decoded() && got <= maxItems {
					t.Fatalf("counted %d items in the JSON of %v", got, m)
				}
				binary, _ = proto.Marshal(m)
			}
			if got := protoItems(binary, m.ProtoReflect().Descriptor()); proto.Unmarshal(binary, m) == nil && got < min(decoded(), maxItems) {
				t.Fatalf("counted %d items in %v", got, m)
			}
		}
	})
}
