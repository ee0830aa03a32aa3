package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

func marshal(t testing.TB, m proto.Message) []byte {
	t.Helper()
	data, err := Proto.Marshal(m)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func FuzzUnmarshalAgreesWithProtobuf(f *testing.F) {
	f.Add(marshal(f, &siltv1.AppendRequest{Batches: []*siltv1.Batch{
		{TopicId: "a", Partition: 7, Data: []byte("one")}, {}, {TopicId: "b", Partition: -1},
	}}))
	f.Add(marshal(f, &siltv1.FetchResponse{Chunks: []*siltv1.Chunk{
		{Partition: 1, Data: []byte("one"), Next: 1 << 40}, {Error: &siltv1.Error{Code: apierr.Damaged}},
	}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, got := range []proto.Message{&siltv1.AppendRequest{}, &siltv1.FetchResponse{}} {
			want, buffer := proto.Clone(got), bytes.Clone(data)
			gotErr, wantErr := Proto.Unmarshal(buffer, got), proto.Unmarshal(data, want)
			clear(buffer) // As connect may.
			if (gotErr == nil) != (wantErr == nil) {
				t.Fatalf("%T: error %v, want %v", got, gotErr, wantErr)
			}
			want.ProtoReflect().SetUnknown(nil)
			if gotErr == nil && !proto.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestPartsAreLimited(t *testing.T) {
	emptyPart := []byte{0x0a, 0}
	if err := Proto.Unmarshal(bytes.Repeat(emptyPart, MaxParts), &siltv1.AppendRequest{}); err != nil {
		t.Fatalf("at the limit: %v", err)
	}
	if Proto.Unmarshal(bytes.Repeat(emptyPart, MaxParts+1), &siltv1.AppendRequest{}) == nil {
		t.Fatal("no error past the limit")
	}
}

func TestAllocationsDoNotGrowWithBatches(t *testing.T) {
	var request siltv1.AppendRequest
	for p := range int32(1000) {
		request.Batches = append(request.Batches, &siltv1.Batch{TopicId: "topic", Partition: p, Data: make([]byte, 100)})
	}
	data := marshal(t, &request)
	allocations := testing.AllocsPerRun(5, func() {
		if err := Proto.Unmarshal(data, &request); err != nil {
			t.Fatal(err)
		}
	})
	if allocations > 10 {
		t.Fatalf("%v allocations", allocations)
	}
}

func TestEveryCodeSurvivesTheWire(t *testing.T) {
	for number := range siltv1.ErrorCode_name {
		if number == 0 {
			continue
		}
		code := apierr.Code(number)
		sent := ToConnect(fmt.Errorf("outer: %w", apierr.New(code, "inner")))
		if connect.CodeOf(sent) == connect.CodeUnknown {
			t.Errorf("%v has no Connect code", code)
		}
		if got := FromConnect(sent); apierr.CodeOf(got) != code || got.Error() != "outer: inner" {
			t.Errorf("%v came back as %v, %q", code, apierr.CodeOf(got), got)
		}
	}
	if ToConnect(nil) != nil || FromConnect(nil) != nil {
		t.Error("nil became an error")
	}
}

func TestContextAndTransportErrorsMeanUnknown(t *testing.T) {
	for cause, code := range map[error]connect.Code{
		context.Canceled: connect.CodeCanceled, context.DeadlineExceeded: connect.CodeDeadlineExceeded,
	} {
		sent := ToConnect(fmt.Errorf("waiting: %w", cause))
		got := FromConnect(sent)
		if connect.CodeOf(sent) != code || !errors.Is(got, cause) || apierr.CodeOf(got) != apierr.Unavailable {
			t.Errorf("%v was sent as %v and came back as %v", cause, sent, got)
		}
	}
	if got := FromConnect(connect.NewError(connect.CodeInternal, errors.New("cut off"))); apierr.CodeOf(got) != apierr.Unavailable {
		t.Errorf("a broken stream is %v", apierr.CodeOf(got))
	}
}
