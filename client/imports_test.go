package client

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

func TestLinksNoneOfEtcdArrowOrMinio(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "connectrpc.com/connect") {
		t.Fatalf("%v: %s", err, out)
	}
	if heavy := regexp.MustCompile(`.*(etcd|arrow|minio).*`).FindAllString(string(out), -1); heavy != nil {
		t.Fatalf("it links %v", heavy)
	}
}
