//go:build linux || darwin

package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// OpenDir opens the folder at path, creating it if need be. The folder itself survives a power
// loss from then on.
func OpenDir(path string) (Dir, error) {
	path, err := makeFolder(path)
	if err != nil {
		return nil, err
	}
	return osDir(path), nil
}

// makeFolder returns the folder's absolute path. It syncs every parent, not just those of the
// folders that it made, since an earlier run may have died between making and syncing them.
func makeFolder(path string) (string, error) {
	if path == "" {
		return "", errors.New("the data folder's path is empty")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return "", err
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", err
	}
	for child := path; child != filepath.Dir(child); child = filepath.Dir(child) {
		if err := syncFolder(filepath.Dir(child)); err != nil && !outOfReach(err) {
			return "", err
		}
	}
	return path, nil
}

// outOfReach reports whether a parent is one that this process has no way to sync, such as
// another user's home folder or a container's read-only root.
func outOfReach(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) ||
		errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.EINVAL)
}

func syncFolder(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// osDir is a folder's absolute path.
type osDir string

// CheckName refuses a name that no Dir can hold: a path, or the name of the lock file.
func CheckName(name string) error {
	if name == "." || name == lockName || !filepath.IsLocal(name) || name != filepath.Base(name) {
		return fmt.Errorf("%q can't name a file in a data folder: %w", name, fs.ErrInvalid)
	}
	return nil
}

func (d osDir) path(name string) string { return filepath.Join(string(d), name) }

func (d osDir) Create(name string) (File, error) {
	// Truncating would take the bytes from under those who still read the old file.
	if err := d.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	f, err := openFile(d.path(name), os.O_CREATE|os.O_EXCL)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d osDir) Open(name string) (File, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	f, err := openFile(d.path(name), 0)
	if err != nil {
		return nil, err
	}
	// Sync first: the kernel drops only clean pages.
	if err := f.file.Sync(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	if err := f.control("drop cached pages of", dropCache); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (d osDir) Remove(name string) error {
	if err := CheckName(name); err != nil {
		return err
	}
	return os.Remove(d.path(name))
}

func (d osDir) Rename(from, to string) error {
	if err := errors.Join(CheckName(from), CheckName(to)); err != nil {
		return err
	}
	return os.Rename(d.path(from), d.path(to))
}

func (d osDir) List() ([]string, error) {
	entries, err := os.ReadDir(string(d))
	if err != nil {
		return nil, err
	}
	var names []string
	for _, e := range entries {
		if !e.IsDir() && e.Name() != lockName {
			names = append(names, e.Name())
		}
	}
	return names, nil
}

func (d osDir) Sync() error { return syncFolder(string(d)) }
