package simnet

import (
	"bytes"
	"time"
)

// packet carries bytes, or the end of the stream.
type packet struct {
	due  time.Time
	data []byte
	end  error // io.EOF for a close, ECONNRESET for a reset
}

// pipe is one direction of a connection.
type pipe struct {
	link          *link
	inFlight      []packet // only the first can arrive, which keeps the order
	inFlightBytes int
	arrived       bytes.Buffer
	end           error // what follows the arrived bytes; nil while more may come
}

func (p *pipe) heldBytes() int { return p.inFlightBytes + p.arrived.Len() }

// nextArrival is zero when no wait would bring anything.
func (p *pipe) nextArrival() time.Time {
	if p.link.cut || p.end != nil || len(p.inFlight) == 0 {
		return time.Time{}
	}
	return p.inFlight[0].due
}

// deliver lets the packets that are due arrive.
func (p *pipe) deliver() {
	for passed(p.nextArrival()) {
		next := p.inFlight[0]
		p.inFlight[0] = packet{}
		p.inFlight = p.inFlight[1:]
		p.inFlightBytes -= len(next.data)
		p.arrived.Write(next.data)
		p.end = next.end
	}
}

func (p *pipe) loseInFlight() { p.inFlight, p.inFlightBytes = nil, 0 }
