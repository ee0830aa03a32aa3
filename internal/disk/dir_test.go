package disk_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/silt/silt/internal/disk"
	"github.com/silt/silt/internal/disk/disktest"
)

func openDir(t *testing.T, path string) disk.Dir {
	t.Helper()
	d, err := disk.OpenDir(path)
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestContract(t *testing.T) {
	disktest.Contract(t, func(t *testing.T) disk.Dir { return openDir(t, t.TempDir()) })
}

func TestOpenDirMakesAPrivateFolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "a", "b")
	disktest.Create(t, openDir(t, path), "file", "")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o700 {
		t.Fatalf("got %v, %v; want mode 0700", info, err)
	}
	if _, err := disk.OpenDir(filepath.Join(path, "file")); err == nil {
		t.Fatal("a file was opened as a folder")
	}
}

func TestLockAdmitsOneHolder(t *testing.T) {
	path := filepath.Join(t.TempDir(), "data")
	for range 2 {
		lock, err := disk.Lock(path)
		if err != nil {
			t.Fatal(err)
		}
		_, err = disk.Lock(path)
		if !errors.Is(err, disk.ErrInUse) || !strings.Contains(err.Error(), fmt.Sprintf("in use by pid %d ", os.Getpid())) {
			t.Fatalf("a second Lock gave %v", err)
		}
		if err := lock.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if names, err := openDir(t, path).List(); len(names) != 0 || err != nil {
		t.Fatalf("List gave %v, %v; want nothing", names, err)
	}
}
