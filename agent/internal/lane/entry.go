package lane

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/agent/internal/journal"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/segment"
	"github.com/silt/silt/segment/batch"
)

// An entry is a run of typed records. One of unknown type is skipped, unless it must be understood.
//
//	| type 1 | flags 1 | length 4 | body ... |
//
// A batch record's body is
//
//	| topic id 16 | partition 4 | partition epoch 4 | append time 8 | max time 8 | batch ... |
//
// and a state record's is a PartitionState. A checkpoint holds a state record for every partition;
// in any other entry a state record is a partition that another lane offers.
const (
	recordHeaderBytes = 1 + 1 + 4
	batchHeaderBytes  = 16 + 4 + 4 + 8 + 8

	batchRecord = 1
	stateRecord = 2

	mustUnderstand = 1
)

var errBadRecord = errors.New("a record of the entry is malformed")

// storedBatch is a decoded batch record.
type storedBatch struct {
	segment.Stored
	epoch int32
	// position is where the batch starts in the entry's payload.
	position int
}

func appendRecordHeader(f journal.Frame, kind byte, bodyBytes int) journal.Frame {
	return binary.BigEndian.AppendUint32(append(f, kind, mustUnderstand), uint32(bodyBytes))
}

// appendBatch copies a batch into a frame, and stamps it with the partition's next offset.
func appendBatch(f journal.Frame, p *partition, b batch.Batch, appendTime, maxTime int64) (journal.Frame, storedBatch) {
	f = append(appendRecordHeader(f, batchRecord, batchHeaderBytes+len(b)), p.topicUUID[:]...)
	f = binary.BigEndian.AppendUint32(f, uint32(p.key.Index))
	f = binary.BigEndian.AppendUint32(f, uint32(p.epoch))
	f = binary.BigEndian.AppendUint64(f, uint64(appendTime))
	f = binary.BigEndian.AppendUint64(f, uint64(maxTime))
	position := len(f.Payload())
	f = append(f, b...)
	b = f.Payload()[position:]
	b.SetBaseOffset(p.next)
	b.SetLeaderEpoch(p.epoch)
	return f, storedBatch{segment.Stored{Partition: p.key, AppendTime: appendTime, MaxTime: maxTime, Batch: b}, p.epoch, position}
}

func stateFrame(kind journal.Kind, states []*storedpb.PartitionState) (journal.Frame, error) {
	f := journal.NewFrame(kind, 0)
	for _, state := range states {
		var err error
		f = appendRecordHeader(f, stateRecord, proto.Size(state))
		if f, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend(f, state); err != nil {
			return nil, err
		}
	}
	if size := len(f.Payload()); size > journal.MaxPayloadBytes {
		return nil, fmt.Errorf("the lane's state takes %d bytes, over the limit of %d", size, journal.MaxPayloadBytes)
	}
	return f, nil
}

// eachRecord decodes an entry's payload.
func eachRecord(payload []byte, onBatch func(storedBatch) error, onState func(*storedpb.PartitionState)) error {
	for at := 0; at < len(payload); {
		if len(payload)-at < recordHeaderBytes {
			return errBadRecord
		}
		kind, flags, size := payload[at], payload[at+1], binary.BigEndian.Uint32(payload[at+2:])
		at += recordHeaderBytes
		if int64(size) > int64(len(payload)-at) {
			return errBadRecord
		}
		body := payload[at : at+int(size)]
		var err error
		switch {
		case kind == batchRecord:
			var b storedBatch
			if b, err = decodeBatch(body, at); err == nil {
				err = onBatch(b)
			}
		case kind == stateRecord:
			var state *storedpb.PartitionState
			if state, err = decodeState(body); err == nil {
				onState(state)
			}
		case flags&mustUnderstand != 0:
			err = fmt.Errorf("the entry has a record of type %d, which this build doesn't know; upgrade silt", kind)
		}
		if err != nil {
			return err
		}
		at += len(body)
	}
	return nil
}

func decodeBatch(body []byte, at int) (storedBatch, error) {
	if len(body) < batchHeaderBytes {
		return storedBatch{}, errBadRecord
	}
	b, rest, err := batch.Cut(body[batchHeaderBytes:])
	if err != nil || len(rest) > 0 {
		return storedBatch{}, errBadRecord
	}
	return storedBatch{
		Stored: segment.Stored{
			Partition:  segment.Partition{Topic: uuid.UUID(body[:16]).String(), Index: int32(binary.BigEndian.Uint32(body[16:]))},
			AppendTime: int64(binary.BigEndian.Uint64(body[24:])), MaxTime: int64(binary.BigEndian.Uint64(body[32:])), Batch: b,
		},
		epoch: int32(binary.BigEndian.Uint32(body[20:])), position: at + batchHeaderBytes,
	}, nil
}

func decodeState(body []byte) (*storedpb.PartitionState, error) {
	state := &storedpb.PartitionState{}
	if err := proto.Unmarshal(body, state); err != nil {
		return nil, errBadRecord
	}
	for _, p := range state.GetProducers() {
		if n := len(p.GetSequences()); n == 0 || len(p.GetCounts()) != n || len(p.GetOffsets()) != n {
			return nil, errBadRecord
		}
	}
	return state, nil
}

// decodeCheckpoint returns the states in a checkpoint's payload.
func decodeCheckpoint(payload []byte) (states []*storedpb.PartitionState, err error) {
	err = eachRecord(payload,
		func(storedBatch) error { return errBadRecord },
		func(state *storedpb.PartitionState) { states = append(states, state) })
	return states, err
}

func keyOf(state *storedpb.PartitionState) segment.Partition {
	return segment.Partition{Topic: state.GetTopicId(), Index: state.GetPartition()}
}
