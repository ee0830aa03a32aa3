package journal

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
)

// answer is what an heir knows of one member's copy.
type answer struct {
	member *storedpb.Member
	// copy is nil unless the disk has answered. It is exact unless it reports damage.
	copy *peerpb.FenceAnswer
	// unknown says that the agent now has another disk; absent, why it has not answered.
	unknown bool
	absent  error
}

func (a answer) exact() bool { return a.copy != nil && a.copy.GetDamage() == "" }

// verdict is what a set of answers allows.
type verdict struct {
	// longest is nil if no answer holds an entry. first is the newest checkpoint that all may be trimmed to.
	longest *answer
	first   uint64
	// doubtful is empty if longest holds every acknowledged entry, and else lists the disks that might hold more.
	doubtful []Replica
}

// judge picks the copy that holds every acknowledged entry, or says that the answers can't tell.
// It takes one answer for each member.
func judge(journal *storedpb.Journal, answers []answer) verdict {
	var v verdict
	var exact, unknown, absent int
	// proven is how many entries were certainly committed. A named journal has at least its first.
	proven := uint64(1)
	for i, a := range answers {
		switch {
		case a.exact():
			exact++
		case a.copy == nil && a.unknown:
			unknown++
		case a.copy == nil:
			absent++
		}
		proven = max(proven, a.copy.GetCommitted(), a.copy.GetFirst()+1)
		if a.copy.GetNext() > a.copy.GetFirst() && (v.longest == nil || a.copy.GetNext() > v.longest.copy.GetNext()) {
			v.longest = &answers[i]
		}
	}
	for _, a := range answers {
		if v.longest != nil && a.copy.GetFirst() < v.longest.copy.GetNext() {
			v.first = max(v.first, a.copy.GetFirst())
		}
	}
	// Any quorum shares a disk with that many exact answers. Failing that, some disk of any quorum
	// has at least answered, and a torn write takes nothing that was synced. Damage may, so what
	// was provably committed must be there too.
	enough := exact >= journal.Blocking() || absent == 0 && unknown < int(journal.GetQuorum())
	if enough && v.longest != nil && v.longest.copy.GetNext() >= proven {
		return v
	}
	for _, a := range answers {
		if !a.exact() || exact == len(answers) {
			v.doubtful = append(v.doubtful, Replica{Member: a.member, Down: a.doubt()})
		}
	}
	return v
}

func (a answer) doubt() error {
	switch {
	case a.exact():
		return errors.New("it lacks entries that were committed")
	case a.copy != nil:
		return fmt.Errorf("its copy is damaged: %s", a.copy.GetDamage())
	case a.unknown:
		return errors.New("the agent has another disk now")
	}
	return a.absent
}

// Waiting is the error of a lane whose journal too few disks can vouch for.
type Waiting struct {
	// Disks are those that might hold more than the others.
	Disks []Replica
}

func (w *Waiting) Error() string {
	disks := make([]string, len(w.Disks))
	for i, d := range w.Disks {
		disks[i] = fmt.Sprintf("disk %s of agent %s (%v)", d.GetDiskId(), d.GetName(), d.Down)
	}
	return "waiting for " + strings.Join(disks, ", ") +
		"; bring back enough of them, or give them up with: silt cluster abandon --allow-loss"
}

// waiting returns nil if an operator has answered for every doubtful disk.
func (v verdict) waiting(abandoned []string) error {
	disks := slices.DeleteFunc(slices.Clone(v.doubtful), func(r Replica) bool { return slices.Contains(abandoned, r.GetDiskId()) })
	if len(disks) == 0 {
		return nil
	}
	return &Waiting{Disks: disks}
}
