package await

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

var errStop = errors.New("stop")

func TestEveryWaitEndsWithItsContextsCause(t *testing.T) {
	for name, wait := range map[string]func(context.Context) error{
		"Sleep": func(ctx context.Context) error { return Sleep(ctx, time.Hour) },
		"Until": func(ctx context.Context) error { return new(Signal).Until(ctx, func() bool { return false }) },
		"Enter": func(ctx context.Context) error {
			g := NewGate()
			return errors.Join(g.Enter(ctx), g.Enter(ctx))
		},
		"Either": func(other context.Context) error {
			ctx, cancel := Either(context.Background(), other)
			defer cancel()
			return Sleep(ctx, time.Hour)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, errStop)
			defer cancel()
			began := time.Now()
			if err := wait(ctx); !errors.Is(err, errStop) || time.Since(began) != time.Second {
				t.Errorf("%s returned %v after %s", name, err, time.Since(began))
			}
		})
	}
}

func TestABellRemembersOneRing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bell, began := NewBell(), time.Now()
		bell.Ring()
		bell.Ring()
		for _, want := range []time.Duration{0, time.Minute} {
			if err := Wake(t.Context(), bell, time.Minute); err != nil || time.Since(began) != want {
				t.Fatalf("woke with %v after %s, want %s", err, time.Since(began), want)
			}
		}
	})
}

func TestASignalWakesEveryoneAndLosesNoChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s Signal
		var state, woken atomic.Int32
		for range 3 {
			go func() {
				if s.Until(t.Context(), func() bool { return state.Load() == 2 }) == nil {
					woken.Add(1)
				}
			}()
		}
		for _, want := range []int32{0, 3} {
			synctest.Wait()
			state.Add(1)
			s.Notify()
			if synctest.Wait(); woken.Load() != want {
				t.Fatalf("%d woke, want %d", woken.Load(), want)
			}
		}
		// A change that comes just after the look must not be missed.
		looks := 0
		if err := s.Until(t.Context(), func() bool { looks++; s.Notify(); return looks == 2 }); err != nil {
			t.Fatal(err)
		}
	})
}
