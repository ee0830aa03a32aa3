package bucket

import (
	"bytes"
	"context"
	"io"
	"iter"
	"slices"
	"strings"
	"sync"
)

// Memory is a Store for tests and simulations. It has no goroutines or timers.
type Memory struct {
	mu      sync.Mutex
	objects map[string][]byte // A value is replaced, never changed, so it is read without mu.
}

// NewMemory returns an empty store.
func NewMemory() *Memory { return &Memory{objects: map[string][]byte{}} }

// URL implements Store.
func (m *Memory) URL(name string) string { return "memory://" + name }

// Put implements Store.
func (m *Memory) Put(ctx context.Context, name string, body io.ReaderAt, size int64) error {
	if err := checkCall(ctx, name, size); err != nil {
		return failure(m, "put", name, err)
	}
	data := make([]byte, size)
	if err := readFull(body, data, 0); err != nil {
		return failure(m, "put", name, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.objects[name] = data
	return nil
}

// ReadAt implements Store.
func (m *Memory) ReadAt(ctx context.Context, name string, p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	data, err := m.find(ctx, name, off)
	if err == nil {
		err = checkRange(p, off, int64(len(data)))
	}
	if err == nil {
		copy(p, data[off:])
	}
	return failure(m, "read", name, err)
}

// Get implements Store.
func (m *Memory) Get(ctx context.Context, name string, maxBytes int64) ([]byte, error) {
	data, err := m.find(ctx, name, maxBytes)
	if err == nil && int64(len(data)) > maxBytes {
		err = errTooLarge(maxBytes)
	}
	if err != nil {
		return nil, failure(m, "read", name, err)
	}
	return bytes.Clone(data), nil
}

func (m *Memory) find(ctx context.Context, name string, n int64) ([]byte, error) {
	if err := checkCall(ctx, name, n); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	data, ok := m.objects[name]
	if !ok {
		return nil, ErrNotFound
	}
	return data, nil
}

// List implements Store.
func (m *Memory) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listing(ctx, m, prefix, func(yield func(Object) bool) error {
		for _, object := range m.matching(prefix) {
			if !yield(object) {
				break
			}
		}
		return nil
	})
}

func (m *Memory) matching(prefix string) []Object {
	m.mu.Lock()
	defer m.mu.Unlock()
	var objects []Object
	for name, data := range m.objects {
		if strings.HasPrefix(name, prefix) {
			objects = append(objects, Object{Name: name, Size: int64(len(data))})
		}
	}
	slices.SortFunc(objects, func(a, b Object) int { return strings.Compare(a.Name, b.Name) })
	return objects
}

// Delete implements Store.
func (m *Memory) Delete(ctx context.Context, names ...string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		if err := checkCall(ctx, name, 0); err != nil {
			return failure(m, "delete", name, err)
		}
		delete(m.objects, name)
	}
	return nil
}
