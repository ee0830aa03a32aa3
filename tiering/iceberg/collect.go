package iceberg

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/silt/silt/metadata"
	"github.com/silt/silt/tiering/snapshot"
)

// Collect deletes what no table has needed since the oldest snapshot that is kept: earlier versions,
// what failed updates left, and the tables of deleted topics. view must be no older than that
// snapshot. It leaves alone any object that isn't named like a table's.
func (ts *Tables) Collect(ctx context.Context, view *metadata.View, oldest snapshot.Name) (deleted int, _ error) {
	maps.DeleteFunc(ts.current, func(id string, _ []byte) bool { return view.Topics[id] == nil })
	for id := range ts.spare {
		if view.Topics[id] == nil {
			delete(ts.spare, id)
		}
	}
	floor := numberOf(oldest)
	if floor <= ts.collected {
		return 0, nil
	}
	var failures []error
	err := ts.eachFolder(ctx, func(topicID string, f *folder) {
		var names []string
		var err error
		if view.Topics[topicID] == nil {
			names = f.abandoned(floor)
		} else {
			names, err = ts.replaced(ctx, f, floor)
		}
		if err == nil && len(names) > 0 {
			err = ts.store.Delete(ctx, names...)
		}
		if err == nil {
			deleted += len(names)
		} else if len(failures) == 0 {
			failures = append(failures, err)
		}
	})
	if err = errors.Join(append(failures, err)...); err == nil {
		ts.collected = floor
	}
	return deleted, err
}

// eachFolder lists all tables at once, and visits those whose listing is whole.
func (ts *Tables) eachFolder(ctx context.Context, visit func(topicID string, f *folder)) error {
	var id string
	var f *folder
	for object, err := range ts.store.List(ctx, Prefix) {
		if err != nil {
			return err
		}
		next, _, _ := strings.Cut(strings.TrimPrefix(object.Name, Prefix), "/")
		file, ok := strings.CutPrefix(object.Name, folderOf(next))
		if !ok || file != hintFile && versionOf(file) == "" {
			continue
		}
		if next != id {
			if f != nil {
				visit(id, f)
			}
			id, f = next, &folder{prefix: folderOf(next), sizes: map[string]int64{}}
		}
		f.sizes[file] = object.Size
	}
	if f != nil {
		visit(id, f)
	}
	return nil
}

// abandoned returns the objects of a table whose topic is not in the view. If they are all from
// before the view, the topic was there and has been deleted; otherwise it may be new.
func (f *folder) abandoned(floor int64) (names []string) {
	for _, file := range slices.Sorted(maps.Keys(f.sizes)) {
		if versionOf(file).number() >= floor {
			return nil
		}
		names = append(names, f.prefix+file)
	}
	return names
}

// replaced returns the objects from before the version that was current at the floor, less the
// manifests that are still shared. A version takes those only from the newest before it, so the
// ones between the floor and the newest need no reading.
func (ts *Tables) replaced(ctx context.Context, f *folder, floor int64) ([]string, error) {
	var first, last int64
	versions := f.versions()
	for _, v := range versions {
		if last = max(last, v.number()); v.number() <= floor {
			first = max(first, v.number())
		}
	}
	old := map[string]bool{}
	for file := range f.sizes {
		if file != hintFile && versionOf(file).number() < first {
			old[file] = true
		}
	}
	for _, v := range versions {
		if len(old) == 0 || v.number() != first && v.number() != last {
			continue
		}
		index, err := readIndex(ctx, ts.store, f.prefix, v)
		if errors.Is(err, errNoIndex) {
			return nil, nil // Any of them may be shared. They go once the floor has passed this version.
		} else if err != nil {
			return nil, err
		}
		for m := range manifestsOf(index) {
			delete(old, m.GetName())
		}
	}
	var names []string
	for _, file := range slices.Sorted(maps.Keys(old)) {
		names = append(names, f.prefix+file)
	}
	return names, nil
}
