package metadata

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata/kv"
)

func topicRecord(id string, placement ...int32) *storedpb.Topic {
	return &storedpb.Topic{Id: id, Name: id, Lanes: []string{"1"}, Placement: placement, Epochs: make([]int32, len(placement))}
}

func put(t testing.TB, key string, m proto.Message, revision int64) kv.Event {
	value, err := storedpb.Seal(m)
	if err != nil {
		t.Fatal(err)
	}
	return kv.Event{Pair: kv.Pair{Key: key, Value: value, Revision: revision}}
}

var basePack = pack(1, "t", 0, 5)

// baseView has topic t, with 2 partitions, of which the first is flushed up to 5.
func baseView(t testing.TB) *View {
	v, err := emptyView().apply([]kv.Event{put(t, packKey(basePack), basePack, 2), put(t, topicsPrefix+"t", topicRecord("t", 0, 0), 1)}, 2)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestAViewRefusesRecordsThatDontAddUp(t *testing.T) {
	for name, event := range map[string]kv.Event{
		"a pack that overlaps":      put(t, packsPrefix+"1/2", pack(2, "t", 4, 1), 3),
		"a pack that skips":         put(t, packsPrefix+"1/2", pack(2, "t", 6, 1), 3),
		"a pack that runs backward": put(t, packsPrefix+"1/2", pack(2, "t", 5, -1), 3),
		"a pack that overflows":     put(t, packsPrefix+"1/2", pack(2, "t", 5, math.MaxInt64), 3),
		"a deleted pack":            {Pair: kv.Pair{Key: packKey(basePack)}, Deleted: true},
		"a deleted archive":         {Pair: kv.Pair{Key: archiveKey("t", 0)}, Deleted: true},
		"an archive of nothing":     put(t, archiveKey("t", 0), &storedpb.Archive{TopicId: "t", End: 3}, 3),
		"an archive of nowhere":     put(t, archiveKey("t", 2), &storedpb.Archive{TopicId: "t", Partition: 2}, 3),
		"fewer partitions":          put(t, topicsPrefix+"t", topicRecord("t", 0), 3),
		"a lane that isn't listed":  put(t, topicsPrefix+"t", topicRecord("t", 0, 1), 3),
		"a topic under another id":  put(t, topicsPrefix+"u", topicRecord("t", 0, 0), 3),
		"a gap without an end":      put(t, gapsPrefix+"t/1-1", &storedpb.Gaps{TopicId: "t", Partitions: []int32{0}, Starts: []int64{0}}, 3),
		"a gap in no partition":     put(t, gapsPrefix+"t/1-1", &storedpb.Gaps{TopicId: "t", Partitions: []int32{2}, Starts: []int64{0}, Ends: []int64{1}}, 3),
		"a value of another type":   put(t, lanesPrefix+"1", agentA, 3),
	} {
		if _, err := baseView(t).apply([]kv.Event{event}, 3); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

// walk uses a view as agents do, and prints what it finds.
func walk(t *testing.T, v *View) string {
	var out strings.Builder
	for topic, p := range v.PartitionsOf("1") {
		var end int64
		for _, extent := range topic.Extents(p, 0) {
			if extent.Start != end || extent.End < end {
				t.Fatalf("partition %d has offsets %d to %d after %d", p, extent.Start, extent.End, end)
			}
			end = extent.End
		}
		for _, g := range topic.Gaps {
			for i, p := range g.GetPartitions() {
				fmt.Fprintln(&out, topic.Lane(p), g.GetStarts()[i], g.GetEnds()[i])
			}
		}
		fmt.Fprintln(&out, topic.GetName(), topic.GetEpochs()[p], end, topic.Flushed(p))
	}
	return fmt.Sprint(out.String(), v.PartitionCounts())
}

// Each input is tried as it is and in a sound envelope, which gets it past the checksum.
func FuzzViewApply(f *testing.F) {
	keys := []string{clusterKey, agentsPrefix + "a", lanesPrefix + "1", topicsPrefix + "t", packsPrefix + "1/2", gapsPrefix + "t/1-1"}
	messages := []proto.Message{&storedpb.Cluster{Id: "c"}, agentA, &storedpb.Lane{Journal: journal(1)}, topicRecord("t", 0, 0, 0), pack(2, "t", 5, 1), gaps("t")}
	for i, m := range messages {
		data, err := proto.Marshal(m)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(uint8(i), data)
	}
	f.Fuzz(func(t *testing.T, kind uint8, data []byte) {
		i, base := int(kind)%len(keys), baseView(t)
		before, m := walk(t, base), messages[i].ProtoReflect().New()
		m.SetUnknown(data)
		for _, event := range []kv.Event{put(t, keys[i], m.Interface(), 3), {Pair: kv.Pair{Key: keys[i], Value: data}}} {
			if next, err := base.apply([]kv.Event{event}, 3); err == nil {
				walk(t, next)
			}
		}
		if after := walk(t, base); after != before {
			t.Fatalf("the older view changed from %s to %s", before, after)
		}
	})
}
