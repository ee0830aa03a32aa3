package archive

import (
	"testing"
	"time"

	"github.com/silt/silt/metadata"
)

// Compressing a row group is one step, and takes tens of milliseconds.
func TestBesideLiveTrafficTheArchiverWorksAQuarterOfTheTime(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.a.cfg.Busy = func() bool { return true }
		for _, work := range []time.Duration{time.Millisecond, 50 * time.Millisecond} {
			pacer, began := w.a.newPacer(), time.Now()
			time.Sleep(work)
			w.must(pacer.step(w.ctx, sliceBytes))
			w.equal("work and rest", time.Since(began), 4*work)
		}
	})
}

func TestABacklogThatLastsIsReported(t *testing.T) {
	inWorld(t, metadata.TopicSettings{}, func(w *world) {
		w.flushAll(1, 1)
		w.tick(24 * time.Hour)
		w.equal("problems after a long stop", w.a.Problems(), []string{})
		// Each round finds that the next has been due for long.
		for range behindFor/(3*after) + 1 {
			w.flushAll(1, 1)
			w.tick(3 * after)
		}
		w.requireProblem("archives more slowly than it is written to")
		w.tick(0)
		w.equal("problems once it has caught up", w.a.Problems(), []string{})
	})
}
