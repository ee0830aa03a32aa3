package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// BuildSilt builds the silt command as it is shipped, into dir, and returns its path.
// The working directory must be inside a clone.
func BuildSilt(ctx context.Context, dir string) (string, error) {
	path, err := filepath.Abs(filepath.Join(dir, "silt"))
	if err != nil {
		return "", err
	}
	_, err = runGo(ctx, []string{"CGO_ENABLED=0"}, "build", "-o", path, "github.com/silt/silt/cmd/silt")
	return path, err
}

// FindNATS returns the nats-server on PATH, or else builds the version that the clone pins.
func FindNATS(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("nats-server"); err == nil {
		return path, nil
	}
	goMod, err := runGo(ctx, nil, "env", "GOMOD")
	if err != nil {
		return "", err
	}
	if goMod == "" || goMod == os.DevNull {
		return "", errors.New("nats-server is needed: put it on PATH, or run this inside a clone of Silt")
	}
	return runGo(ctx, nil, "tool", "-n", "-modfile", filepath.Join(filepath.Dir(goMod), "internal", "tools", "go.mod"), "nats-server")
}

func runGo(ctx context.Context, env []string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
