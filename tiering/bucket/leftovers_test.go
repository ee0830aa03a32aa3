package bucket

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestClearLeftoversTakesEvenANewFileAndNoObject(t *testing.T) {
	dir := t.TempDir()
	store, err := openFolder(dir)
	if err != nil {
		t.Fatal(err)
	}
	if err := store.Put(t.Context(), "object", strings.NewReader("x"), 1); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, tempPrefix+"crashed"), []byte("secret"), 0o666); err != nil {
		t.Fatal(err)
	}
	if err := ClearLeftovers(store); err != nil {
		t.Fatal(err)
	}
	if left, err := os.ReadDir(dir); err != nil || len(left) != 1 || left[0].Name() != "object" {
		t.Fatalf("the folder holds %v (%v)", left, err)
	}
}
