//go:build integration

package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
	"github.com/silt/silt/internal/servers"
)

// refusalLimit tells an agent that gives up from one that waits for ever.
const refusalLimit = 45 * time.Second

func TestABadSetUpIsRefusedByNameAndHarmsNothing(t *testing.T) {
	ctx, c := t.Context(), startWithTopic(t)
	sound := c.Agents[0]
	_, err := try(ctx, sound, strings.NewReader("kept\n"), "produce", topic)
	must(t, err)
	must(t, c.MinIO.MakeBucket(ctx, "unrelated"))
	closedPort, err := servers.FreeAddr()
	must(t, err)
	foreign := foreignFolder(t, c)

	cases := []struct {
		name, flag, value, env, cause string
		agent                         *rig.Agent
	}{
		{name: "no such bucket", flag: "bucket", value: "s3://misspelt/log", cause: `misspelt`},
		{name: "another bucket than the cluster's", flag: "bucket", value: "s3://unrelated/log", cause: `unrelated`},
		{name: "a wrong secret key", env: "AWS_SECRET_ACCESS_KEY=wrong-secret", cause: `(?i)secret|signature`},
		{name: "an unknown access key", env: "AWS_ACCESS_KEY_ID=nobody", cause: `(?i)access.key`},
		{name: "unreachable etcd", flag: "etcd", value: "http://" + closedPort, cause: `etcd.*` + regexp.QuoteMeta(closedPort)},
		{name: "a data folder in use", flag: "data", value: sound.Dir, cause: `(?i)in use|locked`},
		{name: "another cluster's data folder", flag: "data", value: foreign, cause: `(?i)another cluster|belongs to cluster`},
	}
	// They all start before any is waited for, as some take seconds to give up.
	for i, bad := range cases {
		a, err := c.NewAgent()
		must(t, err)
		if bad.flag != "" {
			a.Flags[bad.flag] = bad.value
		} else {
			a.Env = append(a.Env, bad.env)
		}
		must(t, a.Start())
		cases[i].agent = a
	}
	for _, bad := range cases {
		t.Run(bad.name, func(t *testing.T) { requireRefusal(t, bad.agent, bad.cause) })
	}

	must(t, c.AwaitBalanced(ctx, partitions))
	if got := run(t, sound, "read", topic); got != "kept\n" {
		t.Errorf("the topic now holds %q", got)
	}
}

// foreignFolder returns the data folder of a cluster of one, with its own etcd and bucket.
func foreignFolder(t *testing.T, c *rig.Cluster) string {
	t.Helper()
	a, err := c.NewAgent()
	must(t, err)
	for _, flag := range []string{"etcd", "bucket", "s3-endpoint", "replicas"} {
		delete(a.Flags, flag)
	}
	must(t, a.Start())
	must(t, meter.Await(t.Context(), rig.Patience, "a lone agent", func(ctx context.Context) error { return c.Ready(ctx, a) }))
	must(t, a.Stop())
	return a.Dir
}

func requireRefusal(t *testing.T, a *rig.Agent, cause string) {
	t.Helper()
	defer rig.Kill(a)
	select {
	case <-a.Process.Exited():
	case <-time.After(refusalLimit):
		t.Fatalf("it still runs:\n%s", a.Process.LogTail())
	}
	if exit, ok := errors.AsType[*exec.ExitError](a.Process.Wait()); !ok || exit.ExitCode() != 1 {
		t.Errorf("it ended with %v, want status 1", a.Process.Wait())
	}
	output, err := os.ReadFile(a.LogPath())
	must(t, err)
	if !regexp.MustCompile(cause).Match(output) || strings.Contains(string(output), "wrong-secret") {
		t.Errorf("want %s, and no secret, in:\n%s", cause, output)
	}
}
