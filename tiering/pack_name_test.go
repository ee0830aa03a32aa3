package tiering

import (
	"testing"

	"github.com/silt/silt/metadata"
)

func TestPackNamesKeepTheirForm(t *testing.T) {
	got, ok := ParsePackName("packs/7/0010000002-0000000345-abcdef27.pack")
	if want := (PackName{metadata.Tenure{Lane: "7", Epoch: 10_000_002}, 345}); !ok || got != want {
		t.Fatalf("got %+v, %v", got, ok)
	}
}

func FuzzPackName(f *testing.F) {
	f.Add(PackName{metadata.Tenure{Lane: "1", Epoch: 2}, 3}.New())
	f.Fuzz(func(t *testing.T, object string) {
		name, ok := ParsePackName(object)
		if again, _ := ParsePackName(name.New()); ok && again != name {
			t.Fatalf("%q reads as %+v, and that as %+v", object, name, again)
		}
	})
}
