package journal

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/silt/silt/internal/storedpb"
)

// Scrub returns once not even a crash can bring back a file of a journal that the lane records show
// to be replaced. It goes by the folder, which also has the files whose deletion failed or is under way.
func (s *Store) Scrub(ctx context.Context, lanes map[string]*storedpb.Lane) error {
	if err := s.Tidy(ctx, lanes); err != nil {
		return err
	}
	names, err := s.dir.List()
	if err != nil {
		return err
	}
	for _, name := range names {
		if lane, id, ok := parseFileName(name); ok && replaced(id, lanes[lane]) {
			if err := s.dir.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return s.synced(s.dir.Sync())
}

// Empty reports whether the folder is known to hold no file of any journal.
func (s *Store) Empty() bool {
	names, err := s.dir.List()
	return err == nil && !slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, fileSuffix) })
}

// parseFileName reports false for a name that fileName can't have made.
func parseFileName(name string) (lane string, id *storedpb.JournalID, ok bool) {
	lane, rest, _ := strings.Cut(strings.TrimPrefix(name, "lane"), "-")
	var first uint64
	id = &storedpb.JournalID{}
	_, err := fmt.Sscanf(rest, "%d-%d-%d", &id.Epoch, &id.Sequence, &first)
	return lane, id, err == nil && fileName(lane, id, first) == name
}
