package orders

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"time"
)

// shop invents the bodies of orders. The mix of fixed names, words from short lists and random
// identifiers sets how well they compress.
type shop struct {
	rng   *rand.Rand
	clock time.Time
	buf   []byte

	statuses, channels, tiers, cities, countries, streets, methods, carriers, colours, goods, notes []string
}

func newShop(seed uint64) *shop {
	return &shop{
		rng:       rand.New(rand.NewPCG(seed, 0)),
		clock:     time.Date(2026, time.March, 2, 9, 0, 0, 0, time.UTC),
		statuses:  strings.Fields("placed paid packed shipped delivered returned"),
		channels:  strings.Fields("web ios android store phone"),
		tiers:     strings.Fields("guest member silver gold"),
		cities:    strings.Fields("Lisbon Lyon Leipzig Turin Ghent Utrecht Graz Cork Bilbao Tampere Tartu Patras"),
		countries: strings.Fields("PT FR DE IT BE NL AT IE ES FI EE GR"),
		streets:   strings.Fields("Mill Station Harbour Market Orchard Bridge Castle Garden River School Meadow Canal"),
		methods:   strings.Fields("card wallet transfer invoice voucher"),
		carriers:  strings.Fields("post courier locker pickup"),
		colours:   strings.Fields("black white navy olive amber grey copper ivory"),
		goods:     strings.Fields("kettle backpack lamp notebook blanket charger teapot jacket cushion speaker bottle helmet"),
		notes:     strings.Fields("please leave parcel at the door with reception ring twice after noon gift wrap fragile call first"),
	}
}

// body returns exactly size bytes that continue and close a JSON object. They are valid until
// the next call. It takes the parts that fit, and a note fills what is left.
func (s *shop) body(size int) []byte {
	const noteStart, noteEnd = `,"note":"`, `"}`
	room := size - len(noteStart) - len(noteEnd)
	s.buf = s.buf[:0]
	for _, part := range []func(){s.summary, s.customer, s.shipping, s.payment} {
		s.ifFits(room, part)
	}
	if s.ifFits(room-len("]"), func() { s.text(`,"items":[`).item() }) {
		for more := true; more; {
			more = s.ifFits(room-len("]"), func() { s.text(",").item() })
		}
		s.text("]")
	}
	s.text(noteStart)
	for len(s.buf) < size {
		s.word(s.notes).text(" ")
	}
	s.buf = append(s.buf[:size-len(noteEnd)], noteEnd...)
	return s.buf
}

func (s *shop) ifFits(room int, part func()) bool {
	before := len(s.buf)
	part()
	if len(s.buf) > room {
		s.buf = s.buf[:before]
		return false
	}
	return true
}

func (s *shop) summary() {
	s.clock = s.clock.Add(time.Duration(s.rng.IntN(2000)) * time.Millisecond)
	s.text(`,"placed_at":"`)
	s.buf = s.clock.AppendFormat(s.buf, time.RFC3339Nano)
	s.text(`","status":"`).word(s.statuses).text(`","channel":"`).word(s.channels)
	s.text(`","trace_id":"`).hex(32).text(`","idempotency_key":"`).hex(32).text(`"`)
}

func (s *shop) customer() {
	s.text(`,"customer":{"id":"cus-`).number(1_000_000).text(`","session":"`).hex(32).text(`","device":"`).hex(32)
	s.text(`","tier":"`).word(s.tiers).text(`","previous_orders":`).number(40).text("}")
}

func (s *shop) shipping() {
	city := s.rng.IntN(len(s.cities))
	s.text(`,"shipping":{"street":"`).number(200).text(" ").word(s.streets).text(` Road","city":"`).text(s.cities[city])
	s.text(`","country":"`).text(s.countries[city]).text(`","postcode":"`).number(99_999)
	s.text(`","carrier":"`).word(s.carriers).text(`","tracking":"`).hex(36).text(`"}`)
}

func (s *shop) payment() {
	s.text(`,"payment":{"method":"`).word(s.methods).text(`","authorisation":"`).hex(32).text(`","signature":"`).hex(96)
	s.text(`","currency":"EUR","total_cents":`).number(90_000).text("}")
}

func (s *shop) item() {
	s.text(`{"line":"`).hex(32).text(`","sku":"SKU-`).number(100_000).text(`","name":"`).word(s.colours).text(" ").word(s.goods)
	s.text(`","quantity":`).number(4).text(`,"unit_price_cents":`).number(20_000)
	s.text(`,"tax_rate":0.21,"warehouse":"`).word(s.cities).text(`"}`)
}

func (s *shop) text(t string) *shop {
	s.buf = append(s.buf, t...)
	return s
}

func (s *shop) word(words []string) *shop { return s.text(words[s.rng.IntN(len(words))]) }

// number appends one from 1 to most.
func (s *shop) number(most int64) *shop {
	s.buf = strconv.AppendInt(s.buf, 1+s.rng.Int64N(most), 10)
	return s
}

func (s *shop) hex(n int) *shop {
	for range n {
		s.buf = append(s.buf, hexDigits[s.rng.Uint32()%16])
	}
	return s
}
