package core

import (
	"testing"
	"time"

	"github.com/silt/silt/internal/await"
	"github.com/silt/silt/internal/disk/faultdisk"
)

// Lanes are never deleted, so each that is made in vain stays in etcd.
func TestAnAgentWhoseLanesKeepBeingTakenMakesNewOnesSlowly(t *testing.T) {
	inWorld(t, func(w *world) {
		// d reaches only a, and nobody reaches d. So a alone is enough to hold it lost.
		w.network.Cut("d", "b")
		w.network.Cut("d", "c")
		cfg := w.a.cfg
		cfg.Name, cfg.Address, cfg.Disk, cfg.Dial = "d", "d", faultdisk.New(1), w.network.Host("d").Dial
		d, err := Start(w.ctx, cfg)
		w.check(err)
		defer d.Close()
		for deadline := time.Now().Add(4 * claimRest); time.Now().Before(deadline); {
			v := w.a.meta.View()
			if len(v.Lanes) > 3+5 {
				w.Fatalf("there are %d lanes", len(v.Lanes))
			}
			w.check(await.Wake(w.ctx, v.Replaced(), claimRest))
		}
	})
}
