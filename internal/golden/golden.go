// Package golden pins stored formats to files in a package's testdata folder.
package golden

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

// Check fails unless data is what the named file holds, and returns that. It writes a file that is
// missing, and fails then too. It never rewrites one: a format that changes needs a new version.
func Check(t testing.TB, name string, data []byte) []byte {
	t.Helper()
	path := filepath.Join("testdata", name)
	pinned, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = errors.Join(os.MkdirAll("testdata", 0o755), os.WriteFile(path, data, 0o644)); err == nil {
			t.Fatalf("%s was missing and has been written; check it and commit it", path)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(data, pinned) {
		t.Fatalf("the format of %s has changed:\ngot  %x\nwant %x", path, data, pinned)
	}
	return pinned
}
