package metadata

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/silt/silt/internal/apierr"
	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/storedpb"
	"github.com/silt/silt/metadata/kv"
)

// txn is a transaction being put together. Its keys are relative to the cluster's prefix.
type txn struct {
	conditions []kv.Condition
	ops        []kv.Op
	err        error
}

// unchanged makes the transaction depend on a key being as the view has it.
func (t *txn) unchanged(v *View, key string) {
	t.require(kv.RevisionIs, key, v.revisions[key])
}

func (t *txn) require(test kv.Test, key string, revision int64) {
	t.conditions = append(t.conditions, kv.Condition{Test: test, Key: key, Revision: revision})
}

func (t *txn) put(key string, m proto.Message) {
	value, err := storedpb.Seal(m)
	t.err = cmp.Or(t.err, err)
	t.ops = append(t.ops, kv.Op{Action: kv.Put, Key: key, Value: value})
}

// touch changes a key's revision, which is all that the key is for.
func (t *txn) touch(key string) { t.ops = append(t.ops, kv.Op{Action: kv.Put, Key: key}) }

func (t *txn) remove(action kv.Action, key string) {
	t.ops = append(t.ops, kv.Op{Action: action, Key: key})
}

// errConflict means that a transaction's conditions did not hold.
var errConflict = errors.New("others keep changing the same keys")

// refusal is an error that trying again won't change.
type refusal struct{ error }

func (s *Store) send(ctx context.Context, t *txn) (int64, error) {
	if err := cmp.Or(t.err, context.Cause(s.life)); err != nil {
		return 0, refusal{err}
	}
	for i := range t.conditions {
		t.conditions[i].Key = s.opts.Prefix + t.conditions[i].Key
	}
	for i := range t.ops {
		t.ops[i].Key = s.opts.Prefix + t.ops[i].Key
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	ok, revision, err := s.kv.Txn(ctx, t.conditions, t.ops)
	switch {
	case errors.Is(err, kv.ErrTxnTooLarge):
		return 0, refusal{apierr.New(apierr.TooLarge, "%w", err)}
	case err != nil:
		return 0, err
	case !ok:
		return 0, errConflict
	}
	raise(&s.revision, revision)
	return revision, nil
}

// retry repeats an attempt until it succeeds, is refused or runs out of time.
func (s *Store) retry(ctx context.Context, attempt func() error) error {
	var reason error
	for {
		err := attempt()
		if refused, ok := errors.AsType[refusal](err); ok {
			return refused.error
		}
		if err == nil || s.life.Err() != nil {
			return err
		}
		if reason == nil || ctx.Err() == nil {
			reason = err
		}
		if !errors.Is(err, errConflict) {
			_ = await.Sleep(ctx, retryDelay)
		}
		if ctx.Err() != nil {
			return fmt.Errorf("the change may or may not have been stored: %w", reason)
		}
	}
}

// update changes keys under map/, and returns a view that has the change.
//
// plan looks at a current view and fills in the transaction. It is called again after a conflict
// or a lost reply, so it must leave the transaction empty if its change is already there. It must
// also compare a key that it changes, so that of all its attempts, late ones too, at most one lands,
// and it may only refuse on the evidence of keys that it compares. The outcome is therefore unknown
// only when ctx ends.
func (s *Store) update(ctx context.Context, plan func(*View, *txn) error) (*View, error) {
	var v, conflicted *View
	err := s.retry(ctx, func() (err error) {
		if v, err = s.Sync(ctx); err != nil {
			return err
		}
		// Every change of a compared key moves the head. If it has not moved, the view is not of this etcd.
		if conflicted != nil && conflicted.Head == v.Head {
			conflicted = nil
			s.relist.Ring()
			return errors.New("etcd's keys differ from this agent's view of them")
		}
		var t txn
		if err := plan(v, &t); err != nil {
			return refusal{err}
		}
		if len(t.ops) == 0 {
			return nil
		}
		t.touch(headKey)
		revision, err := s.send(ctx, &t)
		if errors.Is(err, errConflict) {
			conflicted = v
		}
		if err != nil {
			return err
		}
		raise(&s.head, revision)
		v, err = s.awaitHead(ctx, revision)
		return err
	})
	return v, err
}
