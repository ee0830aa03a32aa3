package faults

import (
	"context"
	"errors"
	"fmt"

	"github.com/silt/silt/bench/internal/rig"
)

// archiveFlags make archiving, merging and collection happen many times in an episode, and put the
// grace period below the length of a fault.
var archiveFlags = []string{"--archive-after", "1s", "--delete-grace", "2s"}

// readBucket archives the topic, verifies its objects, and reads it with no agent.
func (cs *clients) readBucket(ctx context.Context) error {
	c, err := cs.dial(ctx)
	if err != nil {
		return err
	}
	flushing, cancel := context.WithTimeout(ctx, 2*rig.Patience)
	defer cancel()
	if err := c.FlushArchive(flushing, topic); err != nil {
		return fmt.Errorf("archiving what is left: %w", err)
	}
	b, err := cs.cluster.OpenArchive(ctx)
	if err != nil {
		return err
	}
	defer b.Close()
	for check, err := range b.Verify(ctx, topic) {
		if err := errors.Join(err, check.Err); err != nil {
			return fmt.Errorf("verifying the bucket: %w", err)
		}
	}
	reader := cs.history.Reader("a reader of the bucket")
	for records, err := range b.ReadBatches(ctx, topic) {
		if err != nil {
			return fmt.Errorf("a reader of the bucket: %w", err)
		}
		cs.saw(reader, records)
	}
	return nil
}
