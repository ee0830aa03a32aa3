package keeper

import (
	"context"
	"slices"
	"strings"

	"github.com/silt/silt/tiering"
)

// Purge is Keep for an erasure. With no grace it then deletes every older snapshot, and every pack
// and every object of the topic that the log had dropped by then. Other topics' segments keep their grace.
func (k *Keeper) Purge(ctx context.Context, topicID string) (snapshot string, deleted int, err error) {
	s, err := k.keep(ctx, topicID)
	if err != nil {
		return "", 0, err
	}
	state, err := k.readState(ctx, s.epoch)
	if err != nil {
		return "", 0, err
	}
	expired, err := k.expire(ctx, s.epoch, state.View, s.Name.String())
	if err != nil {
		return "", 0, err
	}
	prefixes := append(prefixesOf(topicID), tiering.PacksPrefix)
	swept, err := k.sweep(ctx, s.epoch, prefixes, s.View.Revision)
	if err != nil {
		return "", 0, err
	}
	// A listing may lag. The records stay until their grace is over, since they have other topics' objects too.
	var replaced []string
	for _, garbage := range garbageAt(state, s.View.Revision) {
		for _, name := range garbage.GetObjects() {
			if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				replaced = append(replaced, name)
			}
		}
	}
	return s.Name.String(), expired + swept, k.remove(ctx, replaced)
}
