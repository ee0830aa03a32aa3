package history

import (
	"errors"
	"strings"
	"testing"
)

var kinds = []error{ErrLost, ErrTwoValues, ErrDuplicate, ErrOrder, ErrSkip, ErrRepeat, ErrRewind, ErrPhantom, ErrTwoLeases, ErrAckUndone, ErrNoProgress}

// story starts with one producer that has sent a, b and c, and a reader of two partitions.
type story struct {
	*Checker
	tail    *Reader
	a, b, c ID
}

func at(offset int64) Position { return Position{0, offset} }

// stored acknowledges and reads records at offsets 0, 1 and so on.
func (s story) stored(ids ...ID) {
	for offset, id := range ids {
		s.Ack(id, at(int64(offset)))
		s.tail.Read(id, at(int64(offset)))
	}
}

func TestEachViolationIsCaughtAndNoOther(t *testing.T) {
	for _, c := range []struct {
		name string
		want error
		tell func(s story)
	}{
		{"all is stored in order", nil, func(s story) { s.stored(s.a, s.b, s.c) }},
		{"a read comes before its ack", nil, func(s story) {
			s.tail.Read(s.a, at(0))
			s.Ack(s.a, at(0))
		}},
		{"of two records without an ack, one lands late", nil, func(s story) {
			s.stored(s.b)
			s.tail.Read(s.a, at(1))
		}},
		{"order holds only within a partition", nil, func(s story) {
			s.stored(s.a, s.b)
			s.Ack(s.c, Position{1, 0})
			s.tail.Read(s.c, Position{1, 0})
		}},
		{"a producer was promised no order", nil, func(s story) {
			s.Unordered(0)
			s.stored(s.b, s.a)
		}},
		{"a new member reads again", nil, func(s story) {
			s.stored(s.a, s.b, s.c)
			s.tail.Rejoin()
			s.tail.Read(s.b, at(1))
			s.tail.Read(s.c, at(2))
		}},
		{"the log ends before an ack", ErrLost, func(s story) {
			s.stored(s.a)
			s.Ack(s.b, at(1))
		}},
		{"the tail saw a record that a later reader doesn't", ErrLost, func(s story) {
			s.stored(s.a, s.b)
			s.Reader("late").Read(s.a, at(0))
		}},
		{"an acknowledged offset is read with another record", ErrTwoValues, func(s story) {
			s.Ack(s.a, at(0))
			s.tail.Read(s.b, at(0))
		}},
		{"two acks name one offset", ErrTwoValues, func(s story) {
			s.stored(s.a)
			s.Ack(s.b, at(0))
		}},
		{"readers disagree on a record without an ack", ErrTwoValues, func(s story) {
			s.stored(s.a)
			s.tail.Read(s.b, at(1))
			late := s.Reader("late")
			late.Read(s.a, at(0))
			late.Read(s.c, at(1))
		}},
		{"a retry is stored again", ErrDuplicate, func(s story) {
			s.stored(s.a)
			s.tail.Read(s.a, at(1))
		}},
		{"a retry is stored in another partition", ErrDuplicate, func(s story) {
			s.stored(s.a)
			s.tail.Read(s.a, Position{1, 0})
		}},
		{"a later record overtakes", ErrOrder, func(s story) { s.stored(s.a, s.c, s.b) }},
		{"a reader jumps", ErrSkip, func(s story) {
			s.stored(s.a)
			s.tail.Read(s.c, at(2))
		}},
		{"a new member jumps", ErrSkip, func(s story) {
			s.stored(s.a)
			s.tail.Rejoin()
			s.tail.Read(s.c, at(2))
		}},
		{"a reader gets an offset again", ErrRepeat, func(s story) {
			s.stored(s.a)
			s.tail.Read(s.a, at(0))
		}},
		{"a new member goes back twice", ErrRepeat, func(s story) {
			s.stored(s.a)
			s.tail.Rejoin()
			s.tail.Read(s.a, at(0))
			s.tail.Read(s.a, at(0))
		}},
		{"a record that is yet to be sent", ErrPhantom, func(s story) {
			s.stored(s.a)
			s.tail.Read(ID{0, 3}, at(1))
		}},
		{"a record of no producer", ErrPhantom, func(s story) {
			s.stored(s.a)
			s.tail.Read(ID{9, 0}, at(1))
		}},
		{"a refused record is stored", ErrPhantom, func(s story) {
			s.stored(s.a)
			s.Refused(s.b)
			s.tail.Read(s.b, at(1))
		}},
		{"a damaged value", ErrPhantom, func(s story) {
			s.stored(s.a)
			s.tail.Garbage(at(1), errors.New("not an order"))
		}},
		{"a position outside the topic", ErrPhantom, func(s story) {
			s.stored(s.a)
			s.Ack(s.b, at(1<<60))
			s.tail.Read(s.c, Position{2, 0})
		}},
		{"nothing is acknowledged", ErrNoProgress, func(story) {}},
	} {
		t.Run(c.name, func(t *testing.T) {
			checker := New(1, 2)
			c.tell(story{checker, checker.Reader("tail"), checker.Send(0), checker.Send(0), checker.Send(0)})
			err := checker.Finish()
			for _, kind := range kinds {
				if errors.Is(err, kind) != (kind == c.want) {
					t.Fatalf("got %v, want %v", err, c.want)
				}
			}
		})
	}
}

func TestAHistoryThatNobodyReadFails(t *testing.T) {
	checker := New(1, 1)
	checker.Ack(checker.Send(0), at(0))
	if err := checker.Finish(); !errors.Is(err, ErrNoProgress) {
		t.Fatalf("got %v, want %v", err, ErrNoProgress)
	}
}

func TestBehindGoesByAcks(t *testing.T) {
	checker := New(1, 1)
	tail, a := checker.Reader("tail"), checker.Send(0)
	if tail.Behind() != nil {
		t.Error("behind, with nothing acknowledged")
	}
	checker.Ack(a, at(0))
	if err := tail.Behind(); err == nil || !strings.HasPrefix(err.Error(), "tail lacks") {
		t.Errorf("got %v, with an ack unread", err)
	}
	tail.Read(a, at(0))
	if tail.Behind() != nil {
		t.Error("behind, with every ack read")
	}
}
