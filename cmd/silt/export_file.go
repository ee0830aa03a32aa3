package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// wholeFile is written under a hidden name, and gets its own only when it is complete.
type wholeFile struct {
	*os.File
	path string
}

// createWhole asks before it will replace a file, unless yes is set.
func (a *app) createWhole(ctx context.Context, path string, yes bool) (*wholeFile, error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	mode := fs.FileMode(0o666)
	switch old, err := os.Lstat(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return nil, err
	case !old.Mode().IsRegular():
		return nil, usagef("%s is not a regular file; use --out - to write to standard output", path)
	default:
		if mode = old.Mode().Perm(); !yes {
			if err := a.confirm(ctx, fmt.Sprintf("Replace %s?", path)); err != nil {
				return nil, fmt.Errorf("%s exists: %w", path, err)
			}
		}
	}
	partial := filepath.Join(filepath.Dir(path), ".silt-export-"+rand.Text()[:8]+".partial")
	file, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return nil, fmt.Errorf("%s can't be written: %w", path, err)
	}
	return &wholeFile{file, path}, nil
}

// commit syncs before it renames, so that not even a power cut leaves a short file under the name.
func (f *wholeFile) commit() (size int64, err error) {
	info, err := f.Stat()
	if err = errors.Join(err, f.Sync(), f.Close()); err == nil {
		err = os.Rename(f.Name(), f.path)
	}
	if err != nil {
		return 0, fmt.Errorf("%s was not written: %w", f.path, err)
	}
	return info.Size(), nil
}

// discard does nothing after commit.
func (f *wholeFile) discard() {
	_ = f.Close()
	_ = os.Remove(f.Name())
}
