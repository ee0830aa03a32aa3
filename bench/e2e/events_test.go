//go:build integration

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const keyField = "properties.net"

// eventsFile returns the JSON Lines file that SILT_TEST_EVENTS names, or else a made-up feed of
// earthquakes. Either has a key at properties.net.
func eventsFile(t *testing.T) (path string, lines []string) {
	t.Helper()
	if path = os.Getenv("SILT_TEST_EVENTS"); path == "" {
		path = filepath.Join(t.TempDir(), "events.jsonl")
		var text strings.Builder
		rng := rand.New(rand.NewPCG(1, 0))
		for i := range 1707 {
			text.WriteString(event(rng, i) + "\n")
		}
		must(t, os.WriteFile(path, []byte(text.String()), 0o644))
	}
	text, err := os.ReadFile(path)
	must(t, err)
	return path, splitLines(string(text))
}

// event has spacing, escapes and digits that decoding and encoding it again would change.
func event(rng *rand.Rand, i int) string {
	networks := strings.Fields("ci ci ci nc nc ak ak nn us pr uw hv uu mb nm se")
	net := networks[rng.IntN(len(networks))]
	return fmt.Sprintf(`{"type":"Feature","properties":{"mag":%.2f,"place":"%dkm N of Cañón \u00c9ste <%d>","time":%d,"felt":null, "net":%q},`+
		`"geometry":{"type":"Point","coordinates":[%.4f,%.4f,10.0]},"id":"%s%08d"}`,
		rng.Float64()*6, rng.IntN(90), rng.IntN(9), 1517363399650+int64(i)*350_000, net, rng.Float64()*360-180, rng.Float64()*180-90, net, i)
}

func splitLines(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == '\n' || r == '\r' })
}

// requireSameByKey wants the same lines, byte for byte, and in the same order for each key.
func requireSameByKey(t *testing.T, got, want []string) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d records, want %d", len(got), len(want))
	}
	gotByKey := byKey(t, got)
	for key, lines := range byKey(t, want) {
		if !slices.Equal(gotByKey[key], lines) {
			t.Fatalf("key %q: its %d records are not the %d that were written, in order", key, len(gotByKey[key]), len(lines))
		}
	}
}

func byKey(t *testing.T, lines []string) map[string][]string {
	t.Helper()
	keyed := map[string][]string{}
	for _, line := range lines {
		key := keyOf(t, line)
		keyed[key] = append(keyed[key], line)
	}
	return keyed
}

func keyOf(t *testing.T, line string) string {
	t.Helper()
	var e struct{ Properties struct{ Net string } }
	if err := json.Unmarshal([]byte(line), &e); err != nil || e.Properties.Net == "" {
		t.Fatalf("no %s in %q: %v", keyField, line, err)
	}
	return e.Properties.Net
}

// stored is a line of `silt read --json`.
type stored struct {
	Partition  int32
	Offset     int64
	Timestamp  json.RawMessage
	Key, Value string
}

// parseStored returns the records of such output, sorted by position, in a form that compares.
func parseStored(t *testing.T, output string) (records []string) {
	t.Helper()
	for _, line := range splitLines(output) {
		var r stored
		must(t, json.Unmarshal([]byte(line), &r))
		if key := keyOf(t, r.Value); r.Key != key {
			t.Fatalf("%d:%d has key %q, want %q", r.Partition, r.Offset, r.Key, key)
		}
		records = append(records, fmt.Sprintf("%05d:%012d %s %s", r.Partition, r.Offset, r.Timestamp, r.Value))
	}
	slices.Sort(records)
	return records
}

func requireSameStored(t *testing.T, who string, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("%s got\n%s\nin place of\n%s", who, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("%s got %d records, want %d", who, len(got), len(want))
	}
}
