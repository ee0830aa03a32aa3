package history

import "fmt"

// Reader follows one reader of the whole topic, which must get every offset once and in order.
type Reader struct {
	checker    *Checker
	name       string
	partitions []cursor
}

// Invariant: next <= reached.
type cursor struct {
	next      int64
	reached   int64 // The end of all that the reader ever got.
	mayRewind bool
}

// Reader adds a reader that begins at the start of every partition.
func (c *Checker) Reader(name string) *Reader {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &Reader{checker: c, name: name, partitions: make([]cursor, len(c.logs))}
	c.readers = append(c.readers, r)
	return r
}

// Read notes that the reader got a record at a position.
func (r *Reader) Read(id ID, at Position) {
	c := r.checker
	c.mu.Lock()
	defer c.mu.Unlock()
	c.place(r.name, id, at)
	if !c.inTopic(at) {
		return
	}
	p := &r.partitions[at.Partition]
	switch {
	case p.mayRewind && at.Offset <= p.reached:
	case at.Offset > p.next:
		c.violate(ErrSkip, "%s got %v when offset %d was due", r.name, at, p.next)
	case at.Offset < p.next:
		c.violate(ErrRepeat, "%s got %v when offset %d was due", r.name, at, p.next)
	}
	*p = cursor{next: at.Offset + 1, reached: max(p.reached, at.Offset+1)}
}

// Garbage notes that the reader got a value that is no record of any producer.
func (r *Reader) Garbage(at Position, cause error) {
	r.checker.mu.Lock()
	defer r.checker.mu.Unlock()
	r.checker.violate(ErrPhantom, "%s at %v: %v", r.name, at, cause)
}

// Rejoin notes that a group has a new member. That one resumes at the last commit, so it may go
// back once in each partition. It may still not skip.
func (r *Reader) Rejoin() {
	r.checker.mu.Lock()
	defer r.checker.mu.Unlock()
	for i := range r.partitions {
		r.partitions[i].mayRewind = true
	}
}

// Behind returns nil if the reader has got every record that is acknowledged by now.
func (r *Reader) Behind() error {
	r.checker.mu.Lock()
	defer r.checker.mu.Unlock()
	for partition := range r.partitions {
		if id, at, ok := r.firstUnread(int32(partition)); ok {
			return fmt.Errorf("%s lacks %v at %v", r.name, id, at)
		}
	}
	return nil
}

// firstUnread finds the first acknowledged record of a partition that lies ahead of the reader.
func (r *Reader) firstUnread(partition int32) (ID, Position, bool) {
	log := r.checker.logs[partition]
	for offset := r.partitions[partition].reached; offset < int64(len(log)); offset++ {
		if id := log[offset]; id != nobody && r.checker.records[id.Producer][id.Sequence].acked {
			return id, Position{partition, offset}, true
		}
	}
	return nobody, Position{}, false
}
