package measure

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
)

// isPackPUT matches a whole pack, or one part of it.
func isPackPUT(r *http.Request) bool {
	return r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/packs/")
}

// PUTs counts the pack uploads that the same load makes on many partitions and on few,
// over the given number of flush intervals.
func (h *Harness) PUTs(ctx context.Context, flushes int, interval time.Duration) error {
	length := time.Duration(flushes) * interval
	h.Table.note("%s records/s for %v, spread over every partition, on 3 agents with --flush-interval %v. "+
		"A proxy before MinIO counts.", figure(h.Rate), length, interval)
	options := rig.Options{CountRequests: isPackPUT, Flags: []string{"--flush-interval", interval.String()}}
	for range h.Runs {
		for _, partitions := range []int{1000, 10} {
			err := h.withSilt(ctx, options, partitions, func(s *silt) error {
				return s.underLoad(ctx, topic, partitions, func(ctx context.Context, _ *steady) error {
					before := s.Counter.Requests()
					if err := meter.Sleep(ctx, length); err != nil {
						return err
					}
					puts := s.Counter.Requests() - before
					h.record("Pack PUTs", humanize.Comma(int64(partitions))+" partitions", float64(puts))
					if puts < int64(flushes) {
						return fmt.Errorf("%d pack PUTs in %d intervals: the agents don't keep up, so lengthen the interval", puts, flushes)
					}
					return nil
				})
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
