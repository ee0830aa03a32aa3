package kv_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/silt/silt/metadata/kv"
)

func TestMemory(t *testing.T) {
	for name, test := range contract {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(newClient(t, kv.NewMemory())) })
		})
	}
}

func TestMemoryLeaseEndsOnTimeAfterItsLastRenewal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClient(t, kv.NewMemory())
		w := c.watch("", 2)
		synctest.Wait()
		lease := c.grant(2500 * time.Millisecond)
		c.write(leased("a", lease))
		time.Sleep(2 * time.Second)
		c.must(c.Renew(c.ctx, lease))
		renewed := time.Now()
		c.equal(<-w.events, []kv.Event{wasDeleted("a", 3)})
		c.equal(time.Since(renewed), 3*time.Second)
	})
}

func TestMemoryRestoreGoesBackAndBreaksWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := kv.NewMemory()
		c := newClient(t, m)
		old := c.grant(5 * time.Second)
		revision := c.write(put("a", "old"), leased("b", old))
		backup := m.Snapshot()
		for range 2 {
			time.Sleep(10 * time.Second)
			newer := c.grant(time.Minute)
			w := c.watch("", c.write(put("a", "new"), put("c", "")))
			synctest.Wait()
			m.Restore(backup)
			c.equal(<-w.ended, "etcd was restored from a backup")
			c.equal(c.write(), revision)
			c.equal(c.keys(""), []string{"a", "b"})
			c.equal(string(c.get("a").Value), "old")
			c.must(c.Renew(c.ctx, old))
			c.is(c.Renew(c.ctx, newer), kv.ErrLeaseEnded)
		}
	})
}

func TestMemorySharesNoBytesWithCallers(t *testing.T) {
	c := newClient(t, kv.NewMemory())
	op := put("a", "value")
	c.write(op)
	clear(op.Value)
	clear(c.get("a").Value)
	c.equal(string(c.get("a").Value), "value")
}
