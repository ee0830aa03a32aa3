package metadata

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/silt/silt/internal/storedpb"
)

func TestAnImageHoldsNoSecretAndNothingOfMachines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, secret := emptyWorld(t), []byte("the peers' secret")
		w.ok(w.s.CreateCluster(w.ctx, &storedpb.Cluster{Id: "cluster", PeerSecret: secret}))
		registration, err := w.s.Register(w.ctx, agentA)
		w.check(err)
		defer registration.Close(w.ctx)
		w.check(w.s.EnrolDisk(w.ctx, agentA))
		w.check(w.s.ClaimKeeper(w.ctx, 0, agentA))
		state, err := w.s.ReadState(w.ctx)
		w.check(err)
		if len(state.Pairs) != 1 || state.Pairs[0].Key != clusterKey || bytes.Contains(state.Pairs[0].Value, secret) {
			t.Fatalf("the image holds %v", state.Pairs)
		}
		w.equal(w.view().Cluster.GetPeerSecret(), secret)
	})
}

func TestAKeeperIsFencedByItsSuccessorEvenWhenItsChangeComesLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.link.trapNext(func(deliver func() bool) { deliver() })
		w.check(w.s.ClaimKeeper(w.ctx, 0, agentA))
		w.is(w.other.ClaimKeeper(w.ctx, 0, agentB), ErrNotKeeper)

		w.link.trapNext(func(deliver func() bool) {
			w.check(w.other.ClaimKeeper(w.ctx, 1, agentB))
			w.equal(deliver(), false)
		})
		w.is(w.s.EditKeeper(w.ctx, 1, func(k *storedpb.Keeper) error { k.Sequence = 7; return nil }), ErrNotKeeper)
		k := w.view().Keeper
		w.equal([]any{k.GetEpoch(), k.GetOwner().GetDiskId(), k.GetSequence()}, "[2 b 0]")
	})
}

func TestADiskStaysEnrolledIfAnAgentHasStartedOnItMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		w.check(w.s.EnrolDisk(w.ctx, agentA))
		w.check(w.s.EnrolDisk(w.ctx, agentB))
		disks, err := w.s.Disks(w.ctx)
		w.check(err)
		w.check(w.other.EnrolDisk(w.ctx, agentB))
		for _, disk := range disks {
			w.check(w.s.ForgetDisk(w.ctx, disk))
		}
		disks, err = w.s.Disks(w.ctx)
		w.check(err)
		w.equal(slices.Collect(maps.Keys(disks)), "[b]")
	})
}

func TestNothingIsFlushedPastTheOffsetLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t)
		limit := w.view().OffsetLimit()
		w.check(w.s.CommitPack(w.ctx, lane1, pack(1, w.topic, 0, limit)))
		past := pack(2, w.topic, limit, 1)
		if err := w.s.CommitPack(w.ctx, lane1, past); err == nil || !strings.Contains(err.Error(), "until a snapshot is written") {
			t.Fatalf("got %v", err)
		}
		next := w.view().NextOffsetLimit()
		w.check(w.s.ClaimKeeper(w.ctx, 0, agentA))
		w.check(w.s.EditKeeper(w.ctx, 1, func(k *storedpb.Keeper) error { k.OffsetLimit = next; return nil }))
		w.check(w.s.CommitPack(w.ctx, lane1, past))
	})
}
