package bucket

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestFolder(t *testing.T) {
	runContract(t, func(t *testing.T) Store { return mustOpen(t, filepath.Join(t.TempDir(), "new", "bucket"), S3Options{}) })
}

func TestFolderSyncsTheFileBeforeItsNameAndFoldersAfter(t *testing.T) {
	base := t.TempDir()
	var synced []string
	f := &folder{root: filepath.Join(base, "new", "root")}
	f.sync = func(file *os.File) error {
		name, _, _ := strings.Cut(strings.TrimPrefix(file.Name(), base), "-")
		if _, err := os.Stat(f.URL("a/b/object")); err == nil {
			name += " with the object"
		}
		synced = append(synced, name)
		return nil
	}
	requireSynced := func(want ...string) {
		t.Helper()
		if !slices.Equal(synced, want) {
			t.Fatalf("synced %q, want %q", synced, want)
		}
		synced = nil
	}
	must(t, f.makeRoot(f.root))
	requireSynced("", "/new")
	put(t, f, "a/b/object", noise(1))
	requireSynced("/new/root/.put", "/new/root/a/b with the object", "/new/root/a with the object", "/new/root with the object")
	must(t, f.Delete(t.Context(), "a/b/object"))
	requireSynced("/new/root")
	requireEmptyDir(t, f.root)
}

func TestFolderFailsWithAnySync(t *testing.T) {
	for failing := range 3 {
		calls := 0
		f := &folder{root: t.TempDir(), sync: func(*os.File) error {
			if calls++; calls == failing+1 {
				return syscall.EIO
			}
			return nil
		}}
		requireError(t, f.Put(t.Context(), "a/object", strings.NewReader("x"), 1), syscall.EIO, "a/object")
		if failing == 0 {
			requireEmptyDir(t, f.root)
		}
	}
}

func TestFolderHidesTemporaryFilesAndSweepsStaleOnes(t *testing.T) {
	s := mustOpen(t, t.TempDir(), S3Options{})
	stale, fresh := s.URL(tempPrefix+"stale"), s.URL(tempPrefix+"fresh")
	must(t, os.WriteFile(stale, nil, 0o600))
	must(t, os.WriteFile(fresh, nil, 0o600))
	must(t, os.Chtimes(stale, time.Time{}, time.Now().Add(-2*staleAfter)))
	requireNames(t, s, "")
	put(t, s, "object", nil)
	if left, _ := filepath.Glob(s.URL(tempPrefix + "*")); !slices.Equal(left, []string{fresh}) {
		t.Fatalf("left %q", left)
	}
}

func TestFolderThatVanishedIsNotAnEmptyOne(t *testing.T) {
	s := mustOpen(t, filepath.Join(t.TempDir(), "volume"), S3Options{})
	must(t, os.Remove(s.URL("")))
	requireEveryCallFails(t, s, ErrSetup, "is gone", "--bucket")
}

func TestOpenRefusesWhatIsNoStore(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("file", nil, 0o600))
	options := fakeOptions("http://127.0.0.1:1")
	for _, location := range []string{"", "file", "file/below", "gs://bucket", "s3:/bucket", "s3://", "s3://a b", "s3://bucket/../x"} {
		_, err := Open(location, options)
		requireError(t, err, ErrSetup, "--bucket")
	}
	for _, options.Endpoint = range []string{"127.0.0.1:1", "ftp://127.0.0.1:1", "http://127.0.0.1:1/bucket", "http://"} {
		_, err := Open("s3://bucket", options)
		requireError(t, err, ErrSetup, "--s3-endpoint")
	}
}

func requireEmptyDir(t *testing.T, dir string) {
	t.Helper()
	if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
		t.Fatalf("%s holds %v (%v)", dir, entries, err)
	}
}
