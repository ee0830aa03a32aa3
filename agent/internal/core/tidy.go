package core

import (
	"cmp"
	"time"
)

// tidyLoop frees what the metadata shows to be of no more use.
func (c *Core) tidyLoop() {
	const interval = time.Second
	var failing bool
	var unbound error
	// An agent that stops because etcd went back must still know that when it is started again.
	defer func() {
		if err := c.bind(); err != nil {
			c.cfg.Logger.Warn("can't store etcd's revision, so the next start may not notice an old backup of etcd", "error", err)
		}
	}()
	for bound := time.Now(); ; {
		v := c.meta.View()
		err := c.disk.Tidy(c.life, v.Lanes)
		if time.Since(bound) >= interval {
			bound, unbound = time.Now(), c.bind()
			c.commits.Range(func(id, _ any) bool {
				if c.meta.View().Topics[id.(string)] == nil {
					c.commits.Delete(id)
				}
				return true
			})
		}
		if err = cmp.Or(err, unbound); err != nil && !failing && c.life.Err() == nil {
			c.cfg.Logger.Warn("can't tidy the journal disk", "error", err)
		}
		failing = err != nil || failing && c.disk.Problem() != nil
		timer := time.NewTimer(interval)
		select {
		case <-v.Replaced():
		case <-c.disk.Untidy():
		case <-timer.C:
		case <-c.life.Done():
			timer.Stop()
			return
		}
		timer.Stop()
	}
}

// bind stores the view's revision. A later one that etcd has shown may be another cluster's, and would keep the agent from its own.
func (c *Core) bind() error {
	v := c.meta.View()
	return c.disk.Bind(v.Cluster.GetId(), v.Head)
}
