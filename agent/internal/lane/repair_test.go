package lane

import (
	"slices"
	"strings"
	"testing"

	"github.com/silt/silt/internal/storedpb"
)

// disks parses words like "a1": a disk and its zone, then - if it is draining, and a + for each of its journals.
func disks(words string) (all []Candidate) {
	for word := range strings.FieldsSeq(words) {
		all = append(all, Candidate{
			Member:   &storedpb.Member{DiskId: word[:1], Zone: word[1:2]},
			Draining: strings.Contains(word, "-"), Journals: strings.Count(word, "+"),
		})
	}
	return all
}

func TestPickMembers(t *testing.T) {
	for _, c := range []struct {
		name, candidates, current, lost string
		replicas                        int
		want                            string
	}{
		{"the owner comes first", "a1 b1 s1-+++", "", "", 3, "sab"},
		{"one replica", "a1 s1", "", "", 1, "s"},
		{"too few make a short journal", "a1 s1", "", "", 3, "sa"},
		{"the least used", "a1++ b1+ c1 s1", "", "", 3, "scb"},
		{"zones before use", "a1 b2+ c2 d3++ s1", "", "", 3, "scd"},
		{"five over three zones", "a1 b1 c2 d2 e3 s1", "", "", 5, "scead"},
		{"members stay", "a1 b1++ c1++ s1", "s1 b1 c1", "", 3, "sbc"},
		{"unless there is another zone", "a1 b1 c2 s1", "s1 a1 b1", "", 3, "sca"},
		{"a lost member goes", "a2 b3 c1 s1", "s1 a2 b3", "a", 3, "sbc"},
		{"unless there is no other", "a1 b1 s1", "s1 a1 b1", "a", 3, "sba"},
		{"a draining member goes", "a2- b3 c1 s1", "s1 a2 b3", "", 3, "sbc"},
	} {
		current := &storedpb.Journal{}
		for _, d := range disks(c.current) {
			current.Members = append(current.Members, d.Member)
		}
		candidates := disks(c.candidates)
		for range 2 {
			got := ""
			for _, d := range pickMembers("s", candidates, current, map[string]bool{c.lost: true}, c.replicas) {
				got += d.GetDiskId()
			}
			if got != c.want {
				t.Errorf("%s: got %s, want %s", c.name, got, c.want)
			}
			slices.Reverse(candidates)
		}
	}
}

func TestSoundness(t *testing.T) {
	ascending := []string{"a1", "a1 b1", "a1 b2", "a1 b2- c3-", "a1 b2 c3-", "a1 b1 c1", "a1 b1 c2", "a1 b2 c3"}
	for i, sounder := range ascending[1:] {
		if slices.Compare(soundness(disks(ascending[i])), soundness(disks(sounder))) >= 0 {
			t.Errorf("%s should be sounder than %s", sounder, ascending[i])
		}
	}
	if !slices.Equal(soundness(disks("a1+++ b2")), soundness(disks("c3 d1"))) {
		t.Error("a journal would be copied just to even out the disks' use")
	}
}
