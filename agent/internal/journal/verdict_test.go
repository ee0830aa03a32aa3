package journal

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
)

func exactly(first, next uint64) answer {
	return answer{copy: &peerpb.FenceAnswer{First: first, Next: next}}
}

func atLeast(next, committed uint64) answer {
	return answer{copy: &peerpb.FenceAnswer{Next: next, Committed: committed, Damage: "bad frame"}}
}

var (
	silentDisk = answer{absent: errors.New("no answer")}
	blankDisk  = answer{absent: errors.New("another disk"), unknown: true}
)

// judged names the disks a, b, c and so on.
func judged(quorum int32, answers ...answer) verdict {
	journal := &storedpb.Journal{Quorum: quorum}
	for i := range answers {
		name := string(rune('a' + i))
		answers[i].member = &storedpb.Member{DiskId: name, Name: name}
		journal.Members = append(journal.Members, answers[i].member)
	}
	return judge(journal, answers)
}

func TestJudge(t *testing.T) {
	for _, c := range []struct {
		name string
		got  verdict
		want string
	}{
		{"two of three suffice", judged(2, exactly(0, 5), exactly(0, 7), silentDisk), "copy 0-7 from b"},
		{"one of three doesn't", judged(2, exactly(0, 5), silentDisk, silentDisk), "wait for bc"},
		{"a blank disk is no copy", judged(2, exactly(0, 5), blankDisk, silentDisk), "wait for bc"},
		{"two blank disks were a quorum", judged(2, exactly(0, 5), blankDisk, blankDisk), "wait for bc"},
		{"a damaged copy doesn't vouch", judged(2, atLeast(4, 0), silentDisk, exactly(0, 4)), "wait for ab"},
		{"but it may be the longest", judged(2, atLeast(9, 0), exactly(0, 5), exactly(0, 4)), "copy 0-9 from a"},
		{"three torn writes", judged(2, atLeast(5, 4), atLeast(6, 4), atLeast(5, 5)), "copy 0-6 from b"},
		{"all answer, one blank", judged(2, atLeast(5, 0), blankDisk, exactly(0, 4)), "copy 0-5 from a"},
		{"damage hides committed entries", judged(2, atLeast(3, 8), atLeast(4, 0), exactly(0, 2)), "wait for ab"},
		{"one never saw the journal", judged(2, exactly(0, 0), exactly(0, 3), silentDisk), "copy 0-3 from b"},
		{"a named journal isn't empty", judged(2, exactly(0, 0), exactly(0, 0), exactly(0, 0)), "wait for abc"},
		{"the newest trim is the start", judged(2, exactly(2, 9), exactly(6, 8), silentDisk), "copy 6-9 from a"},
		{"a trim proves later entries", judged(2, exactly(0, 4), exactly(6, 6), silentDisk), "wait for c"},
		{"a short journal needs one", judged(2, silentDisk, exactly(0, 3)), "copy 0-3 from b"},
		{"a lone disk", judged(1, atLeast(3, 3)), "copy 0-3 from a"},
		{"a lone disk that rotted", judged(1, atLeast(3, 4)), "wait for a"},
		{"a lone disk that is gone", judged(1, blankDisk), "wait for a"},
		{"three of five", judged(3, silentDisk, blankDisk, exactly(0, 1), exactly(0, 2), exactly(0, 1)), "copy 0-2 from d"},
		{"two of five", judged(3, silentDisk, blankDisk, exactly(0, 1), exactly(0, 2), silentDisk), "wait for abe"},
	} {
		got := "wait for "
		for _, disk := range c.got.doubtful {
			got += disk.GetName()
		}
		if v := c.got; len(v.doubtful) == 0 {
			got = fmt.Sprintf("copy %d-%d from %s", v.first, v.longest.copy.GetNext(), v.longest.member.GetName())
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

// Whatever the disks hold, and whichever are torn, silent or replaced, a verdict covers what a quorum synced.
func TestNoVerdictLosesAnAcknowledgedEntry(t *testing.T) {
	for _, shape := range [][2]int{{1, 1}, {2, 2}, {3, 2}, {4, 3}, {5, 3}} {
		members, quorum := shape[0], shape[1]
		for world := range 1 << (3 * members) {
			answers, holders := make([]answer, members), 0
			for i := range answers {
				state := world >> (3 * i) & 7
				next := uint64(1 + state&1)
				answers[i], holders = []answer{exactly(0, next), atLeast(next, 0), silentDisk, blankDisk}[state>>1], holders+state&1
			}
			if v := judged(int32(quorum), answers...); len(v.doubtful) == 0 && holders >= quorum && v.longest.copy.GetNext() < 2 {
				t.Fatalf("%d disks with quorum %d, world %o: the second entry is lost", members, quorum, world)
			}
		}
	}
}

func TestOnlyAnOperatorAnswersForADisk(t *testing.T) {
	v := judged(2, exactly(0, 5), blankDisk, silentDisk)
	if err := v.waiting([]string{"b"}); err == nil || !strings.Contains(err.Error(), "waiting for disk c of agent c (no answer);") {
		t.Errorf("got %v, want a wait for c alone", err)
	}
	if err := v.waiting([]string{"b", "c"}); err != nil {
		t.Error(err)
	}
}
