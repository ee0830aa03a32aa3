package lane

import (
	"errors"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/silt/silt/agent/internal/journal"
	"github.com/silt/silt/internal/apierr"
	siltv1 "github.com/silt/silt/proto/silt/v1"
	"github.com/silt/silt/segment"
)

// Status describes the lane for operators and for other agents.
func (l *Lane) Status() *siltv1.LaneStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	status := &siltv1.LaneStatus{
		Id: l.tenure.Lane, Epoch: l.tenure.Epoch, Owner: l.cfg.Self.GetName(), State: siltv1.LaneState_LANE_STATE_RECOVERING,
	}
	if l.writer == nil {
		if l.waiting != nil {
			status.State, status.Detail = siltv1.LaneState_LANE_STATE_WAITING, apierr.ToProto(l.waiting).GetMessage()
		}
		if waiting, ok := errors.AsType[*journal.Waiting](l.waiting); ok {
			for _, disk := range waiting.Disks {
				status.WaitingFor = append(status.WaitingFor, disk.Status())
			}
		}
		return status
	}
	status.State, status.Detail = siltv1.LaneState_LANE_STATE_SERVING, apierr.ToProto(l.flushErr).GetMessage()
	if err := l.writer.Stalled(); err != nil {
		status.State, status.Detail = siltv1.LaneState_LANE_STATE_STALLED, apierr.ToProto(err).GetMessage()
	}
	for _, r := range l.writer.Replicas() {
		status.Replicas = append(status.Replicas, r.Status())
	}
	var age time.Duration
	for _, s := range append([]*span{l.open}, l.cuts...) {
		if status.UnflushedBytes += s.bytes; !s.since.IsZero() {
			age = max(age, time.Since(s.since))
		}
	}
	status.UnflushedAge = durationpb.New(age)
	return status
}

// ServingSince returns when the lane began to serve, or zero if it can't take partitions.
func (l *Lane) ServingSince() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer == nil || l.closing || l.Ended() || l.writer.Stalled() != nil {
		return time.Time{}
	}
	return l.servingSince
}

// Rates passes each partition's bytes a second to visit, which must not call the lane.
func (l *Lane) Rates(visit func(segment.Partition, float64)) {
	if l.lock() != nil {
		return
	}
	defer l.mu.Unlock()
	for key, p := range l.served {
		visit(key, p.rate)
	}
}

// Rate returns the bytes a second of all its partitions.
func (l *Lane) Rate() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.rate
}
