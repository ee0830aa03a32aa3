package journal

import (
	"strings"
	"testing"

	"github.com/silt/silt/internal/storedpb"
)

func FuzzFileName(f *testing.F) {
	f.Add("12", int64(3), int64(4), uint64(5), stateName)
	f.Fuzz(func(t *testing.T, lane string, epoch, sequence int64, first uint64, other string) {
		if _, _, ok := parseFileName(other); ok && !strings.HasSuffix(other, fileSuffix) {
			t.Fatalf("%q is taken for a journal's file", other)
		}
		if strings.Contains(lane, "-") { // lanes are numbered
			return
		}
		id := &storedpb.JournalID{Epoch: epoch, Sequence: sequence}
		if gotLane, got, ok := parseFileName(fileName(lane, id, first)); !ok || gotLane != lane || got.Compare(id) != 0 {
			t.Fatalf("%s reads as journal %v of lane %q", fileName(lane, id, first), got, gotLane)
		}
	})
}
