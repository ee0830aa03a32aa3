package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
)

// folder keeps each object as a file. Several processes may share one.
type folder struct {
	root      string // Absolute.
	sync      func(*os.File) error
	lastSweep atomic.Int64 // Unix seconds.
}

func openFolder(location string) (*folder, error) {
	root, err := filepath.Abs(location)
	if err != nil {
		return nil, err
	}
	f := &folder{root: root, sync: (*os.File).Sync}
	if err := f.makeRoot(root); err != nil {
		return nil, explainFile(err)
	}
	return f, f.checkRoot()
}

func (f *folder) URL(name string) string { return filepath.Join(f.root, filepath.FromSlash(name)) }

// checkRoot tells a missing object from a missing store, such as a volume that isn't mounted.
func (f *folder) checkRoot() error {
	info, err := os.Stat(f.root)
	switch {
	case absent(err):
		return fmt.Errorf("%w: the folder %s is gone (check --bucket)", ErrSetup, f.root)
	case err == nil && !info.IsDir():
		return fmt.Errorf("%w: %s is not a folder (check --bucket)", ErrSetup, f.root)
	}
	return explainFile(err)
}

func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// explainFile marks the errors that last until somebody acts.
func explainFile(err error) error {
	for _, lasting := range []error{fs.ErrPermission, fs.ErrExist, syscall.EROFS, syscall.ENOTDIR, syscall.ENAMETOOLONG} {
		if errors.Is(err, lasting) {
			return fmt.Errorf("%w: %w (--bucket must be a folder that this user can write to)", ErrSetup, err)
		}
	}
	return err
}

// read opens an object and passes it to use.
func (f *folder) read(name string, use func(file *os.File, size int64) error) error {
	file, err := os.Open(f.URL(name))
	if absent(err) {
		if err := f.checkRoot(); err != nil {
			return err
		}
		return ErrNotFound
	}
	if err != nil {
		return explainFile(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.IsDir() {
		return ErrNotFound
	}
	return use(file, info.Size())
}

func (f *folder) ReadAt(ctx context.Context, name string, p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	err := checkCall(ctx, name, off)
	if err == nil {
		err = f.read(name, func(file *os.File, size int64) error {
			if err := checkRange(p, off, size); err != nil {
				return err
			}
			return readFull(file, p, off)
		})
	}
	return failure(f, "read", name, err)
}

func (f *folder) Get(ctx context.Context, name string, maxBytes int64) (data []byte, err error) {
	if err = checkCall(ctx, name, maxBytes); err == nil {
		err = f.read(name, func(file *os.File, size int64) error {
			if size > maxBytes {
				return errTooLarge(maxBytes)
			}
			data = make([]byte, size)
			return readFull(file, data, 0)
		})
	}
	if err != nil {
		return nil, failure(f, "read", name, err)
	}
	return data, nil
}

func (f *folder) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listing(ctx, f, prefix, func(yield func(Object) bool) error {
		dir, _ := path.Split(prefix)
		if err := f.walk(dir, prefix, yield); err != nil && err != io.EOF {
			return explainFile(err)
		}
		return f.checkRoot()
	})
}

// walk yields what is under dir, which is empty or ends in a slash. It returns io.EOF if yield
// stops it.
func (f *folder) walk(dir, prefix string, yield func(Object) bool) error {
	children, err := f.children(dir, prefix)
	if err != nil {
		return err
	}
	for _, child := range children {
		if strings.HasSuffix(child.Name, "/") {
			if err := f.walk(child.Name, prefix, yield); err != nil {
				return err
			}
		} else if !yield(child) {
			return io.EOF
		}
	}
	return nil
}

// children returns dir's entries in order. A folder's name ends in a slash, so that it sorts where
// its objects do. What is deleted meanwhile is left out.
func (f *folder) children(dir, prefix string) ([]Object, error) {
	entries, err := os.ReadDir(f.URL(dir))
	if err != nil && !absent(err) {
		return nil, err
	}
	var children []Object
	for _, entry := range entries {
		name := dir + entry.Name()
		// A volume's root has a lost+found, which only root may read.
		if !strings.HasPrefix(name, prefix) || checkNames(name) != nil || name == "lost+found" {
			continue
		}
		info, err := os.Stat(f.URL(name))
		switch {
		case absent(err):
		case err != nil:
			return nil, err
		case info.IsDir():
			children = append(children, Object{Name: name + "/"})
		default:
			children = append(children, Object{Name: name, Size: info.Size()})
		}
	}
	slices.SortFunc(children, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return children, nil
}
