package load

import (
	"errors"
	"math"
	"testing"
	"time"
)

func TestBadOptionsAreRefusedBeforeAnyCall(t *testing.T) {
	for _, o := range []Options{
		{Records: -1}, {Records: maxRecords + 1}, {Duration: -1}, {Rate: -1}, {Rate: math.NaN()},
		{Size: 1}, {Size: 1 << 30}, {Partitions: -1}, {Partitions: 10_001}, {Groups: -1}, {Groups: maxGroups + 1},
	} {
		if _, err := Run(t.Context(), nil, o); !errors.Is(err, ErrInvalidOptions) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestOnlyALoadWithoutALimitGetsTheDefaultOne(t *testing.T) {
	for duration, want := range map[time.Duration]int64{0: DefaultRecords, time.Second: 0} {
		if o, err := (Options{Duration: duration}).withDefaults(); err != nil || o.Records != want {
			t.Errorf("duration %v: %d records, %v; want %d", duration, o.Records, err, want)
		}
	}
}
