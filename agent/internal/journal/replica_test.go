package journal

import (
	"log/slog"
	"testing"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/disk/faultdisk"
	"github.com/silt/silt/internal/peerpb"
	"github.com/silt/silt/internal/storedpb"
)

func TestAnAnsweredFenceSurvivesAPowerLoss(t *testing.T) {
	start := func(d *faultdisk.Disk) *Store {
		s, err := Open(d, 1<<20, slog.New(slog.DiscardHandler))
		if err == nil {
			err = s.Bind("cluster", 1)
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(s.Close)
		return s
	}
	d, old := faultdisk.New(1), &storedpb.JournalID{Epoch: 1, Sequence: 1}
	if _, err := start(d).fence(t.Context(), &peerpb.Fence{Lane: "1", Epoch: 2, Journal: old}); err != nil {
		t.Fatal(err)
	}
	if _, err := start(d.LosePower()).open(t.Context(), &peerpb.Replicate{Lane: "1", Journal: old}); apierr.CodeOf(err) != apierr.Fenced {
		t.Errorf("the deposed owner got %v, want a refusal", err)
	}
}
