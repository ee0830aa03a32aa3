package selection

import (
	"errors"
	"fmt"
	"slices"
)

// maxFailures keeps the error of a topic with thousands of partitions readable.
const maxFailures = 10

// Failures gathers the errors of the partitions that a read could not finish.
type Failures struct {
	first []error
	more  []error
}

// Add records one partition's error.
func (f *Failures) Add(err error) {
	if len(f.first) < maxFailures {
		f.first = append(f.first, err)
	} else {
		f.more = append(f.more, err)
	}
}

// JoinedWith returns the error that a read ends with: the failures and then last, which is why it
// ended and may be nil.
func (f *Failures) JoinedWith(last error) error {
	if len(f.first) == 0 {
		return last
	}
	all := slices.Clone(f.first)
	if len(f.more) > 0 {
		all = append(all, summary(f.more))
	}
	return errors.Join(append(all, last)...)
}

type summary []error

func (s summary) Error() string   { return fmt.Sprintf("and %d more partitions failed", len(s)) }
func (s summary) Unwrap() []error { return s }
