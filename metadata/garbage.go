package metadata

import (
	"context"
	"slices"

	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata/kv"
)

// Garbage is one record of objects that the log has not named since Revision, and never will again.
type Garbage struct {
	*storedpb.Garbage
	Revision int64
	key      string
}

// ForgetGarbage drops the records of objects that have been deleted.
func (s *Store) ForgetGarbage(ctx context.Context, deleted []Garbage) error {
	for chunk := range slices.Chunk(deleted, kv.MaxTxnOps) {
		err := s.retry(ctx, func() error {
			var t txn
			for _, garbage := range chunk {
				t.remove(kv.Delete, garbage.key) // no key is used twice, so a late repeat is harmless
			}
			_, err := s.send(ctx, &t)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
