package lane

import (
	"fmt"
	"math"
	"testing"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment/batch"
)

// sender has sent, in epoch 1, batches of 10 records from a sequence on. They are at offsets 100, 200 and so on.
func sender(sequence int32, batches int) *producer {
	p := &producer{}
	p.remember(0, sent{sequence: 500, records: 10}, 0)
	for i := range batches {
		p.remember(1, sent{sequence, 10, int64(100 * (i + 1))}, 0)
		sequence = batch.NextSequence(sequence, 10)
	}
	return p
}

func TestProducerCheck(t *testing.T) {
	const next = "next"
	six, wrapped := sender(0, 6), sender(math.MaxInt32-4, 1)
	for _, c := range []struct {
		name              string
		p                 *producer
		epoch             int16
		sequence, records int32
		want              any
	}{
		{"a stranger may start anywhere", nil, 3, 77, 1, next},
		{"the next batch", six, 1, 60, 1, next},
		{"the last batch again", six, 1, 50, 10, 600},
		{"the oldest that is remembered", six, 1, 10, 10, 200},
		{"one that is forgotten", six, 1, 0, 10, apierr.Duplicate},
		{"part of a stored batch", six, 1, 50, 5, apierr.Duplicate},
		{"stored and new records together", six, 1, 50, 11, apierr.OutOfSequence},
		{"a batch is missing", six, 1, 61, 1, apierr.OutOfSequence},
		{"an older epoch", six, 0, 60, 1, apierr.Fenced},
		{"an older epoch's repeat", six, 0, 50, 10, apierr.Fenced},
		{"a new epoch", six, 2, 0, 10, next},
		{"a new epoch must start at 0", six, 2, 60, 1, apierr.OutOfSequence},
		{"an older epoch's batches are forgotten", sender(0, 1), 1, 500, 10, apierr.OutOfSequence},
		{"the next past the wrap", wrapped, 1, 5, 1, next},
		{"a repeat across the wrap", wrapped, 1, math.MaxInt32 - 4, 10, 100},
		{"forgotten before the wrap", wrapped, 1, math.MaxInt32 - 14, 10, apierr.Duplicate},
	} {
		copies := []*producer{c.p}
		if c.p != nil {
			copies = append(copies, producersOf(&storedpb.PartitionState{Producers: []*storedpb.ProducerState{c.p.state(7)}})[7])
		}
		for checkpointed, p := range copies {
			var got any = next
			if offset, repeated, err := p.check(batch.Producer{ID: 7, Epoch: c.epoch, Sequence: c.sequence}, c.records); err != nil {
				got = apierr.CodeOf(err)
			} else if repeated {
				got = offset
			}
			if fmt.Sprint(got) != fmt.Sprint(c.want) {
				t.Errorf("%s, after %d checkpoints: got %v, want %v", c.name, checkpointed, got, c.want)
			}
		}
	}
}
