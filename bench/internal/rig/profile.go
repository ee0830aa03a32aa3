package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/pprof"

	"golang.org/x/sync/errgroup"
)

// Profile runs work while it saves profiles of this process and of each running agent, which need
// Options.Pprof. The files begin with prefix. An agent gives a CPU profile only for a time that
// is fixed beforehand, so each has a file for every two seconds; go tool pprof adds them up.
func (c *Cluster) Profile(ctx context.Context, prefix string, work func() error) error {
	own, err := os.Create(prefix + "-client.cpu")
	if err != nil {
		return err
	}
	if err := pprof.StartCPUProfile(own); err != nil {
		return errors.Join(err, own.Close())
	}
	working, done := context.WithCancel(ctx)
	var group errgroup.Group
	for _, a := range c.Running() {
		group.Go(func() error {
			for part := 0; working.Err() == nil; part++ {
				if err := c.saveProfile(ctx, a, "profile?seconds=2", fmt.Sprintf("%s-%s-%03d.cpu", prefix, a.Name, part)); err != nil {
					return err
				}
			}
			return c.saveProfile(ctx, a, "heap", fmt.Sprintf("%s-%s.heap", prefix, a.Name))
		})
	}
	err = work()
	done()
	pprof.StopCPUProfile()
	return errors.Join(err, group.Wait(), own.Close())
}

func (c *Cluster) saveProfile(ctx context.Context, a *Agent, query, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	return errors.Join(c.get(ctx, "http://"+a.Flags["pprof"]+"/debug/pprof/"+query, file), file.Close())
}
