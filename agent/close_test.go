package agent

import (
	"strings"
	"testing"
	"testing/synctest"
)

func TestAHungDiskDoesNotKeepAnAgentFromExiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, unlocked := make(chan struct{}), false
		defer close(disk)
		a := &Agent{}
		a.onClose(func() { unlocked = true })
		a.onCloseUnlessHung(func() { <-disk })
		if err := a.close(); err == nil || !strings.Contains(err.Error(), "disk") {
			t.Errorf("got %v, want an error that names the disk", err)
		}
		if unlocked {
			t.Error("the data folder was unlocked while a write may still land in it")
		}
	})
}
