package agent

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment/batch"
)

// flushAndForget leaves a topic's records in the bucket alone. A lane keeps what it flushed last
// until its next flush, which a record in a scratch topic brings about.
func (n *node) flushAndForget(topic string) {
	n.t.Helper()
	n.flush()
	scratch := topic + ".scratch"
	n.create(scratch, 3)
	for p := range int32(3) {
		n.produce(scratch, p, "x")
	}
	n.flush()
	must(n, n.topics.DeleteTopic, `{"topic":%q}`, scratch)
}

// fetch reads ranges to their ends, and returns the errors of the stream and of its chunks.
func (n *node) fetch(topicID string, ranges ...*siltv1.Range) (values map[int32][]string, err error) {
	n.t.Helper()
	stream, err := n.log.Fetch(n.ctx(), connect.NewRequest(&siltv1.FetchRequest{TopicId: topicID, Ranges: ranges}))
	check(n.t, err)
	for values = map[int32][]string{}; stream.Receive(); {
		for _, chunk := range stream.Msg().GetChunks() {
			err = errors.Join(err, apierr.FromProto(chunk.GetError()))
			for data := chunk.GetData(); len(data) > 0; {
				b, rest, err := batch.Cut(data)
				check(n.t, err)
				records, err := batch.Decode(b, nil)
				check(n.t, err)
				for _, r := range records {
					values[chunk.GetPartition()] = append(values[chunk.GetPartition()], string(r.Value))
				}
				data = rest
			}
		}
	}
	return values, errors.Join(err, stream.Err(), stream.Close())
}

func TestThreeAgents(t *testing.T) {
	t.Parallel()
	agents := newShared(t).three(t)
	for name, test := range map[string]func(t *testing.T, a, b, c *node){
		"any agent takes any call":         testForwarding,
		"keys choose partitions":           testKeys,
		"a repeated request":               testRepeats,
		"pipelined appends keep order":     testPipelining,
		"paging":                           testPaging,
		"waiting":                          testWaiting,
		"seeks by time":                    testSeeks,
		"cursors and fencing":              testCursors,
		"a name that is used again":        testRecreation,
		"bad input through a forwarder":    testBadBatches,
		"offsets out of range":             testOffsetsOutOfRange,
		"an edit applies through everyone": testEdits,
	} {
		t.Run(name, func(t *testing.T) { test(t, agents[0].in(t), agents[1].in(t), agents[2].in(t)) })
	}
}

func testForwarding(t *testing.T, a, b, c *node) {
	id := a.create("forwarded", 3)
	var owners []string
	for _, p := range must(b, b.topics.DescribeTopic, `{"topic":"forwarded"}`).GetPartitions() {
		owners = append(owners, p.GetOwner())
	}
	equal(t, slices.Sorted(slices.Values(owners)), "[a b c]")

	var ranges []*siltv1.Range
	for p := range int32(3) {
		for i, n := range []*node{a, b, c} {
			equal(t, n.produce("forwarded", p, fmt.Sprint(n.cfg.Name, p)), fmt.Sprintf("[%d:%d]", p, i))
		}
		ranges = append(ranges, &siltv1.Range{Partition: p, End: proto.Int64(3)})
	}
	const want = "map[0:[a0 b0 c0] 1:[a1 b1 c1] 2:[a2 b2 c2]]"
	for range 2 {
		for _, n := range []*node{a, b, c} {
			equal(t, n.values("forwarded"), want)
			values, err := n.fetch(id, ranges...)
			check(t, err)
			equal(t, values, want)
		}
		a.flushAndForget("forwarded")
	}
	for _, p := range must(c, c.topics.DescribeTopic, `{"topic":"forwarded"}`).GetPartitions() {
		equal(t, []int64{p.GetStart(), p.GetFlushed(), p.GetEnd()}, "[0 3 3]")
	}
}

func testKeys(t *testing.T, a, b, _ *node) {
	a.create("keyed", 7)
	request, want := &siltv1.ProduceRequest{Topic: "keyed"}, map[int32][]string{}
	var positions []string
	for i := range 50 {
		key := fmt.Append(nil, "key", i%20)
		request.Records = append(request.Records, &siltv1.Record{Key: key, Value: fmt.Append(nil, i)})
		p := batch.PartitionFor(key, 7)
		positions, want[p] = append(positions, fmt.Sprintf("%d:%d", p, len(want[p]))), append(want[p], fmt.Sprint(i))
	}
	response, err := b.log.Produce(b.ctx(), connect.NewRequest(request))
	check(t, err)
	equal(t, places(response.Msg.GetPositions()), positions)
	equal(t, a.values("keyed"), want)
}

func testRepeats(t *testing.T, a, b, c *node) {
	a.create("repeated", 1)
	const request = `{"topic":"repeated","partition":0,"producerId":77,"sequence":%d,"records":[{"value":"eA=="},{"value":"eQ=="}]}`
	for _, n := range []*node{a, b, c} {
		equal(t, places(must(n, n.log.Produce, request, 0).GetPositions()), "[0:0 0:1]")
		n.flush()
	}
	_, err := call(b, b.log.Produce, request, 4)
	refused(t, err, apierr.OutOfSequence, "must send sequence 2 next")
	for sequence := 2; sequence <= 10; sequence += 2 {
		must(c, c.log.Produce, request, sequence)
	}
	equal(t, places(must(a, a.log.Produce, request, 2).GetPositions()), "[0:2 0:3]")
	_, err = call(a, a.log.Produce, request, 0)
	refused(t, err, apierr.Duplicate, "last 5 batches")
	equal(t, len(b.values("repeated")[0]), 12)
}

func testPipelining(t *testing.T, a, b, _ *node) {
	const requests = 50
	id, stream := a.create("pipelined", 3), b.log.Append(b.ctx())
	for i := range requests {
		request := &siltv1.AppendRequest{}
		for p := range int32(3) {
			request.Batches = append(request.Batches, &siltv1.Batch{TopicId: id, Partition: p, Data: encode(batch.None, fmt.Append(nil, i))})
		}
		check(t, stream.Send(request))
	}
	check(t, stream.CloseRequest())
	var want []string
	for i := range requests {
		response, err := stream.Receive()
		check(t, err)
		equal(t, len(response.GetResults()), 3)
		for _, result := range response.GetResults() {
			check(t, apierr.FromProto(result.GetError()))
			equal(t, result.GetOffset(), i)
		}
		want = append(want, fmt.Sprint(i))
	}
	check(t, stream.CloseResponse())
	equal(t, a.values("pipelined"), map[int32][]string{0: want, 1: want, 2: want})
}

func testPaging(t *testing.T, a, b, c *node) {
	a.create("paged", 3)
	for half := range 2 {
		for p := range int32(3) {
			a.produce("paged", p, slices.Repeat([]string{"x"}, 20)...)
		}
		if half == 0 {
			a.flushAndForget("paged")
		}
	}
	for size, want := range map[int32]int{0: 2, 7: 18, 40: 3, 120: 1, 121: 1} {
		pages, next := b.pages("paged", size), map[int32]int64{}
		equal(t, len(pages), want)
		for _, r := range slices.Concat(pages...) {
			equal(t, r.GetOffset(), next[r.GetPartition()])
			next[r.GetPartition()]++
		}
		equal(t, next, "map[0:40 1:40 2:40]")
	}
	page := must(c, c.log.Read, `{"topic":"paged","from":[{"partition":1,"offset":19}],"maxRecords":2}`)
	equal(t, []any{page.GetRecords()[0].GetOffset(), places(page.GetNext()), page.GetAtEnd()}, "[19 [1:21] false]")

	a.create("heavy", 1)
	a.produce("heavy", 0, slices.Repeat([]string{strings.Repeat("x", 1<<20)}, 6)...)
	pages := b.pages("heavy", 100)
	equal(t, []int{len(pages[0]), len(pages[1])}, "[4 2]")
}

func testWaiting(t *testing.T, a, b, c *node) {
	a.create("awaited", 1)
	page := must(a, a.log.Read, `{"topic":"awaited","wait":"0.05s"}`)
	equal(t, []any{len(page.GetRecords()), places(page.GetNext())}, "[0 [0:0]]")

	got := make(chan string, 3)
	for _, n := range []*node{a, b, c} {
		ctx := n.ctx()
		go func() {
			page, err := n.log.Read(ctx, connect.NewRequest(&siltv1.ReadRequest{Topic: "awaited", Wait: durationpb.New(time.Minute)}))
			if err != nil {
				got <- err.Error()
				return
			}
			got <- fmt.Sprint(len(page.Msg.GetRecords()), places(page.Msg.GetNext()))
		}()
	}
	must(c, c.log.Read, `{"topic":"awaited","wait":"0.05s"}`) // by its end the others are waiting
	a.produce("awaited", 0, "news")
	for range 3 {
		equal(t, <-got, "1 [0:1]")
	}
}

func testSeeks(t *testing.T, a, b, c *node) {
	a.create("timed", 2)
	epoch := time.Unix(-30, 0).UTC()
	// Two packs and a tail, with times that are not in order and that begin before 1970.
	for i, seconds := range [][]int{{10, 20}, {40, 15, 50}, {45, 60, 70}} {
		var records []*siltv1.Record
		for _, s := range seconds {
			records = append(records, &siltv1.Record{Timestamp: timestamppb.New(epoch.Add(time.Duration(s) * time.Second))})
		}
		_, err := a.tryProduce("timed", 0, records...)
		if check(t, err); i < 2 {
			a.flushAndForget("timed")
		}
	}
	for _, n := range []*node{a, b, c} {
		for after, want := range map[time.Duration]int{
			-time.Hour: 0, 10 * time.Second: 0, 10*time.Second + 1: 1, 21 * time.Second: 2,
			45 * time.Second: 4, 51 * time.Second: 6, 70 * time.Second: 7, 71 * time.Second: 8,
		} {
			found := must(n, n.log.Seek, `{"topic":"timed","time":%q}`, epoch.Add(after).Format(time.RFC3339Nano))
			equal(t, []any{after, places(found.GetPositions())}, fmt.Sprintf("[%s [0:%d 1:0]]", after, want))
		}
		equal(t, places(must(n, n.log.Seek, `{"topic":"timed","edge":"EDGE_START"}`).GetPositions()), "[0:0 1:0]")
		equal(t, places(must(n, n.log.Seek, `{"topic":"timed","edge":"EDGE_END","partitions":[0]}`).GetPositions()), "[0:8]")
	}
}
