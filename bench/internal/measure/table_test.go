package measure

import "testing"

func TestTableGivesMediansRangesAndRatios(t *testing.T) {
	var table Table
	for _, v := range []float64{90_000, 150_000.4, 120_000} {
		table.add("Writes", "Silt", v)
	}
	table.add("Writes", "NATS", 50_000)
	table.add("Writes", "NATS", 30_000)
	table.add("Flush", "Silt", 0.12345)
	table.note("Run %d.", 1)
	table.note("Run %d.", 1)
	const want = `| Measure | Silt | NATS | Silt ÷ NATS |
|---|--:|--:|--:|
| Writes | 120,000 (90,000 to 150,000) | 40,000 (30,000 to 50,000) | 3 |
| Flush | 0.123 |  |  |

- Run 1.
`
	if got := table.String(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
