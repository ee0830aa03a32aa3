package kv

import (
	"context"
	"time"
)

type leaseTime struct {
	ttl time.Duration
	end time.Time
}

// Grant implements Store.
func (m *Memory) Grant(ctx context.Context, ttl time.Duration) (lease Lease, err error) {
	err = m.do(ctx, func(s *state) error {
		m.lastLease++
		lease = m.lastLease
		s.startLease(lease, time.Duration(leaseSeconds(ttl))*time.Second)
		m.wake() // Watches wait for the next lease to end, which may now be this one.
		return nil
	})
	return lease, err
}

// Renew implements Store.
func (m *Memory) Renew(ctx context.Context, lease Lease) error {
	return m.do(ctx, func(s *state) error {
		t, alive := s.leases[lease]
		if !alive {
			return ErrLeaseEnded
		}
		s.startLease(lease, t.ttl)
		return nil
	})
}

// Revoke implements Store.
func (m *Memory) Revoke(ctx context.Context, lease Lease) error {
	return m.do(ctx, func(s *state) error {
		if _, alive := s.leases[lease]; alive {
			s.endLease(lease)
		}
		return nil
	})
}

func (s *state) startLease(lease Lease, ttl time.Duration) {
	s.leases[lease] = leaseTime{ttl: ttl, end: time.Now().Add(ttl)}
}

func (s *state) endLease(lease Lease) {
	var ops []Op
	for _, e := range s.entries {
		if e.lease == lease {
			ops = append(ops, Op{Action: Delete, Key: e.Key})
		}
	}
	s.commit(ops)
	delete(s.leases, lease)
}

// nextLease returns the lease that ends first. Ties go by id, so that a simulation repeats.
func (s *state) nextLease() (next Lease, ok bool) {
	for lease, t := range s.leases {
		if order := t.end.Compare(s.leases[next].end); !ok || order < 0 || order == 0 && lease < next {
			next, ok = lease, true
		}
	}
	return next, ok
}

func (s *state) expire(now time.Time) {
	for {
		lease, ok := s.nextLease()
		if !ok || s.leases[lease].end.After(now) {
			return
		}
		s.endLease(lease)
	}
}
