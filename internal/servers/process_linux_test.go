package servers

import (
	"io"
	"testing"
	"time"
)

func TestChildDiesWithItsParent(t *testing.T) {
	parent, child := startChild(t, "parent")
	parent.Kill()
	must(t, child.SetReadDeadline(time.Now().Add(30*time.Second)))
	_, err := io.Copy(io.Discard, child)
	must(t, err)
}
