package input

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

// Only layouts that can be read in one way: none with 01/02/2024, or a zone such as CST.
// Parsing takes a fraction after the seconds without being told.
var (
	zonedLayouts = []string{
		time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07", "2006-01-02T15:04Z07:00",
		"2006-01-02T15:04:05 Z07:00", "2006-01-02T15:04:05 Z0700", "2006-01-02T15:04:05 -0700 MST",
		"2006-01-02T15:04:05 UTC", "20060102T150405Z0700",
		"Mon, 2 Jan 2006 15:04:05 -0700", "Mon, 2 Jan 2006 15:04:05 GMT", "02/Jan/2006:15:04:05 -0700",
	}
	zonelessLayouts = []string{"2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

	// The bounds keep exact arithmetic cheap.
	decimal = regexp.MustCompile(`^[-+]?\d{1,30}(\.\d{1,30})?([eE][-+]?\d{1,2})?$`)
)

// parseTime also reports whether the text fixes the zone. If it doesn't, the time is in UTC.
func parseTime(text string) (t time.Time, zoned bool, err error) {
	text = strings.TrimSpace(text)
	if decimal.MatchString(text) {
		t, err = parseEpoch(text)
		return t, true, err
	}
	normal := strings.ToUpper(text)
	if day := len(time.DateOnly); len(normal) > day && normal[4] == '-' && normal[day] == ' ' {
		normal = normal[:day] + "T" + normal[day+1:]
	}
	for i, layouts := range [][]string{zonedLayouts, zonelessLayouts} {
		for _, layout := range layouts {
			// The zero time would pass for no time at all.
			if t, err := time.Parse(layout, normal); err == nil && !t.IsZero() {
				return t.UTC(), i == 0, nil
			}
		}
	}
	return time.Time{}, false, fmt.Errorf("can't read %.60q as a time (write it as 2024-01-31T12:00:00Z, or as epoch seconds or milliseconds)", text)
}

// parseEpoch takes the unit, from seconds to nanoseconds, that puts the time between 1973 and 2262.
// Those ranges are a factor of ten apart, so at most one fits.
func parseEpoch(text string) (time.Time, error) {
	const earliestNanos = 1e17
	if t, err := time.Parse("200601021504", text); err == nil && t.Year() >= 1970 && t.Year() < 2100 {
		return time.Time{}, fmt.Errorf("%s may be a date or epoch milliseconds (write it as 2024-01-31T12:00:00Z)", text)
	}
	if count, ok := new(big.Rat).SetString(text); ok {
		for unit := time.Second; unit > 0; unit /= 1000 {
			nanos := new(big.Int).Mul(count.Num(), big.NewInt(int64(unit)))
			if nanos.Quo(nanos, count.Denom()); nanos.IsInt64() && nanos.Int64() >= earliestNanos {
				return time.Unix(0, nanos.Int64()).UTC(), nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("the unit of %s is unclear: in none is it a time from 1973 to 2262 (write it as 2024-01-31T12:00:00Z)", text)
}
