package journal

import (
	"slices"
	"testing"

	"github.com/silt/silt/internal/disk/faultdisk"
)

// An agent that is started on the wrong etcd opens its disk, but never binds it.
func TestAnUnlistedFileIsDeletedOnlyOnceTheClusterIsKnown(t *testing.T) {
	const name = "unlisted" + fileSuffix
	d := faultdisk.New(1)
	s, err := openStore(d)
	noError(t, err)
	noError(t, s.Bind("cluster", 1))
	f, err := d.Create(name)
	noError(t, err)
	noError(t, f.Close())
	present := func() bool {
		names, err := d.List()
		noError(t, err)
		return slices.Contains(names, name)
	}

	s, err = openStore(d)
	noError(t, err)
	if !present() {
		t.Error("opening the disk deleted the file")
	}
	noError(t, s.Bind("cluster", 1))
	if present() {
		t.Error("binding the disk left the file")
	}
}

func TestARevisionThatCouldNotBeSavedIsSavedLater(t *testing.T) {
	d := faultdisk.New(1)
	s, err := openStore(d)
	noError(t, err)
	noError(t, s.Bind("cluster", 1))
	d.SetCapacity(d.Used())
	if s.Bind("cluster", 2) == nil {
		t.Fatal("a full disk saved its state")
	}
	d.SetCapacity(1 << 20)
	noError(t, s.Bind("cluster", 2))
	s, err = openStore(d.Crash())
	noError(t, err)
	if s.revision != 2 {
		t.Errorf("the disk has revision %d", s.revision)
	}
}
