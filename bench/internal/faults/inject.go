package faults

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os/exec"
	"sync"
	"syscall"

	"connectrpc.com/connect"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	siltv1 "github.com/silt/silt/proto/silt/v1"
)

// injector does to a cluster what episodes say.
type injector struct {
	cluster *rig.Cluster
	log     *log.Logger
	// starting holds the agents that were not seen healthy since their start. One of them may exit
	// because a fault keeps it from etcd or the bucket. Any other must stay up through everything.
	starting map[*rig.Agent]bool
}

// play applies an episode's faults, holds them and heals them.
func (in *injector) play(ctx context.Context, e episode) error {
	var drains sync.WaitGroup
	defer drains.Wait()
	draining, stopDrains := context.WithCancel(ctx)
	defer stopDrains()
	var drained []*rig.Agent

	for _, s := range e.steps {
		if err := meter.Sleep(ctx, s.after); err != nil {
			return err
		}
		agents, err := in.find(s.agents)
		if err != nil {
			return err
		}
		// A kill would hide an earlier crash.
		if _, err := in.reap(); err != nil {
			return err
		}
		in.log.Print(s)
		if s.kind == drain {
			// The other faults may well make it fail.
			drains.Go(func() { _ = in.drain(draining, agents[0]) })
			drained = append(drained, agents[0])
		} else if err := in.apply(ctx, s, agents); err != nil {
			return fmt.Errorf("%v: %w", s, err)
		}
	}
	if err := meter.Sleep(ctx, e.hold); err != nil {
		return err
	}
	stopDrains()
	return in.heal(e.members, drained)
}

func (in *injector) apply(ctx context.Context, s step, agents []*rig.Agent) error {
	switch s.kind {
	case kill, killAll:
		rig.Kill(agents...)
	case freeze:
		agents[0].Freeze()
	case terminate:
		return in.terminate(agents[0])
	case add:
		return in.start(agents[0])
	case wipe:
		rig.Kill(agents...)
		for _, a := range agents {
			if err := a.Wipe(); err != nil {
				return err
			}
		}
	case retire:
		if err := in.drain(ctx, agents[0]); err != nil {
			return err
		}
		if err := agents[0].Stop(); err != nil {
			return err
		}
		return agents[0].Wipe()
	default:
		in.cluster.Network.Set(s.fault, s.links...)
	}
	return nil
}

func (in *injector) heal(members []string, drained []*rig.Agent) error {
	in.log.Print("heal")
	in.cluster.Network.Heal()
	for _, a := range in.cluster.Agents {
		a.Thaw()
	}
	if _, err := in.reap(); err != nil {
		return err
	}
	// A drained agent takes nothing until it is restarted.
	for _, a := range drained {
		if err := in.terminate(a); err != nil {
			return err
		}
	}
	agents, err := in.find(members)
	if err != nil {
		return err
	}
	return in.start(agents...)
}

// awaitHealth waits for whole journals, and stands in for a supervisor meanwhile.
func (in *injector) awaitHealth(ctx context.Context) error {
	// A start can fail for a fault that has just healed, but not again.
	for restarts := 0; ; restarts++ {
		unhealthy := in.cluster.AwaitHealthy(ctx)
		if unhealthy == nil {
			clear(in.starting)
			return nil
		}
		failed, err := in.reap()
		if err != nil || len(failed) == 0 || restarts == len(in.cluster.Agents) {
			return unhealthy
		}
		if err := in.start(failed...); err != nil {
			return err
		}
	}
}

// reap returns the agents whose start failed, and an error for any other that has exited.
func (in *injector) reap() (failed []*rig.Agent, err error) {
	for _, a := range in.cluster.Running() {
		crash := a.Crashed()
		if crash == nil {
			continue
		}
		if !in.starting[a] || !gaveUp(a.Process.Wait()) {
			return nil, crash
		}
		in.log.Printf("%s could not start", a.Name)
		rig.Kill(a)
		failed = append(failed, a)
	}
	return failed, nil
}

func (in *injector) start(agents ...*rig.Agent) error {
	for _, a := range agents {
		if a.Process != nil {
			continue
		}
		in.starting[a] = true
		if err := a.Start(); err != nil {
			return err
		}
	}
	return nil
}

// terminate allows a stop that is not clean, as other faults may force, but no panic or hang.
func (in *injector) terminate(a *rig.Agent) error {
	if err := a.Stop(); err != nil && !gaveUp(err) {
		return err
	}
	return nil
}

// gaveUp reports whether a process exited with status 1, or got SIGTERM before it could handle it.
func gaveUp(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	return exit.ExitCode() == 1 || ok && status.Signaled() && status.Signal() == syscall.SIGTERM
}

func (in *injector) drain(ctx context.Context, a *rig.Agent) error {
	ctx, cancel := context.WithTimeout(ctx, rig.Patience)
	defer cancel()
	_, err := in.cluster.Admin(a).Drain(ctx, connect.NewRequest(&siltv1.DrainRequest{Agent: a.Name}))
	return err
}

func (in *injector) find(names []string) (agents []*rig.Agent, err error) {
	for _, name := range names {
		a, err := in.cluster.Agent(name)
		if err != nil {
			return nil, err
		}
		agents = append(agents, a)
	}
	return agents, nil
}
