//go:build integration

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/silt/silt/bench/internal/meter"
	"github.com/silt/silt/bench/internal/rig"
)

// example returns the first code block under a heading of docs/analytics.md.
func example(t *testing.T, heading string) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/analytics.md")
	must(t, err)
	m := regexp.MustCompile("(?ms)^#+ " + heading + "$.*?^```\\w+\n(.*?)^```").FindSubmatch(page)
	if m == nil {
		t.Fatalf("the page has no example under %q", heading)
	}
	return string(m[1])
}

// terminal runs programs in a folder of its own, with no settings but a test's.
type terminal struct {
	t   *testing.T
	dir string
	env []string
}

func newTerminal(t *testing.T, c *rig.Cluster, bucket string) terminal {
	dir, s3 := t.TempDir(), c.S3()
	must(t, os.WriteFile(filepath.Join(dir, ".duckdbrc"), []byte("SET autoinstall_known_extensions = false;\n"), 0o644))
	return terminal{t, dir, []string{
		"HOME=" + dir, "PATH=" + filepath.Dir(silt) + ":" + os.Getenv("PATH"), "SILT_SERVER=" + c.Agents[0].Addr, "BUCKET=" + bucket,
		"AWS_ACCESS_KEY_ID=" + s3.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s3.SecretKey, "AWS_REGION=" + s3.Region, "AWS_ENDPOINT_URL=" + s3.Endpoint,
		"AWS_EC2_METADATA_DISABLED=true",
	}}
}

func (term terminal) run(program string, args ...string) string {
	term.t.Helper()
	ctx, cancel := context.WithTimeout(term.t.Context(), rig.Patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = term.dir, term.env, &stderr
	out, err := cmd.Output()
	if err != nil {
		term.t.Fatalf("%s %s\n%v\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(out)
}

func (term terminal) bash(script string) string {
	term.t.Helper()
	return term.run("bash", "-euo", "pipefail", "-c", script)
}

func (term terminal) python(script string) string {
	term.t.Helper()
	return term.run("python3", "-c", script)
}

// load runs the page's first example, and returns the events and how many are strong.
func (term terminal) load() (lines []string, strong int) {
	path, lines := eventsFile(term.t)
	path, err := filepath.Abs(path)
	must(term.t, err)
	must(term.t, os.Symlink(path, filepath.Join(term.dir, "earthquakes.jsonl")))
	term.bash(example(term.t, "Analytics"))
	for _, line := range lines {
		var e struct{ Properties struct{ Mag float64 } }
		if must(term.t, json.Unmarshal([]byte(line), &e)); e.Properties.Mag >= 4.5 {
			strong++
		}
	}
	term.t.Logf("%d events, %d of magnitude 4.5 or more", len(lines), strong)
	return lines, strong
}

const printRows = `
for row in table.sort_by([("partition", "ascending"), ("offset", "ascending")]).to_pylist():
    time = row["timestamp"].isoformat(timespec="milliseconds").replace("+00:00", "Z")
    print(json.dumps(dict(partition=row["partition"], offset=row["offset"], timestamp=time, key=row["key"].decode(), value=row["value"].decode())))
`

// requirePython runs an example that leaves its rows in `table`, and wants its counts and those rows.
func (term terminal) requirePython(heading string, records []string, strong int) {
	term.t.Helper()
	counts, rows, _ := strings.Cut(term.python(example(term.t, heading)+printRows), "\n")
	if want := fmt.Sprint(len(records), strong); counts != want {
		term.t.Errorf("%s counts %s, want %s", heading, counts, want)
	}
	requireSameStored(term.t, heading, parseStored(term.t, rows), records)
}

func TestDuckDBAndExportsReadAFolderWithEverythingStopped(t *testing.T) {
	c, err := rig.StartServices(t.Context(), rig.Options{Silt: silt, Dir: workDir(t)})
	must(t, err)
	t.Cleanup(c.Close)
	a, err := c.NewAgent()
	must(t, err)
	for _, flag := range []string{"etcd", "bucket", "s3-endpoint", "replicas"} {
		delete(a.Flags, flag)
	}
	must(t, a.Start())
	must(t, meter.Await(t.Context(), rig.Patience, "a lone agent", func(ctx context.Context) error { return c.Ready(ctx, a) }))
	term := newTerminal(t, c, filepath.Join(a.Dir, "bucket"))
	lines, strong := term.load()
	records := parseStored(t, run(t, a, "read", topic, "--json"))
	c.Close()

	if got, want := term.bash(example(t, "DuckDB")), fmt.Sprintf("events,strong\n%d,%d\n", len(lines), strong); got != want {
		t.Errorf("DuckDB printed %q, want %q", got, want)
	}
	term.requirePython("pyarrow", records, strong)
	term.requirePython("Iceberg", records, strong)

	term.bash(example(t, "One file"))
	for file, script := range map[string]string{
		"quakes.parquet": `import pyarrow.parquet; table = pyarrow.parquet.read_table("quakes.parquet")`,
		"quakes.arrow":   `import pyarrow.ipc; table = pyarrow.ipc.open_file("quakes.arrow").read_all()`,
	} {
		requireSameStored(t, file, parseStored(t, term.python("import json\n"+script+printRows)), records)
	}
	requireSameStored(t, "quakes.jsonl", parseStored(t, term.bash("cat quakes.jsonl")), records)
	values := term.python(`import csv
for row in csv.DictReader(open("california.csv", encoding="utf-8", newline="")): print(row["value"])`)
	requireSameByKey(t, splitLines(values), byKey(t, lines)["ci"])
}

func TestPyarrowAndIcebergReadMinIOWithEverythingStopped(t *testing.T) {
	c := startCluster(t)
	term := newTerminal(t, c, rig.Location)
	lines, strong := term.load()
	records := parseStored(t, run(t, c.Agents[0], "read", topic, "--json"))
	c.KillAll()
	c.Etcd.Kill()

	term.requirePython("pyarrow", records, strong)
	term.requirePython("Iceberg", records, strong)
	requireSameByKey(t, splitLines(term.bash(`silt read quakes --bucket "$BUCKET"`)), lines)
	term.bash(`silt archive verify quakes --bucket "$BUCKET"`)
}

func TestIcebergFollowsErasureAndTrims(t *testing.T) {
	c := startCluster(t)
	term := newTerminal(t, c, rig.Location)
	lines, _ := term.load()
	for _, change := range []string{
		"silt erase quakes --key ci --yes",
		"silt topic trim quakes --before 2018-02-03T00:00:00Z --yes; silt archive flush quakes",
		"silt produce quakes earthquakes.jsonl --key-field properties.net; silt archive flush quakes",
	} {
		term.bash(change)
		records := parseStored(t, run(t, c.Agents[0], "read", topic, "--json"))
		if len(records) == len(lines) || len(records) == 0 {
			t.Fatalf("%q left %d records", change, len(records))
		}
		_, rows, _ := strings.Cut(term.python(example(t, "Iceberg")+printRows), "\n")
		requireSameStored(t, "Iceberg, after "+change+",", parseStored(t, rows), records)
	}
}
