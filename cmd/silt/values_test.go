package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/pflag"
)

func TestDurationsAndSizes(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"7d": 168 * time.Hour, "1.5d": 36 * time.Hour, "1d2h30m": 26*time.Hour + 30*time.Minute, "500ms": 500 * time.Millisecond,
		"": 0, "10": 0, "0s": 0, "-1s": 0, "d": 0, "1d-2h": 0, "999999d": 0,
	} {
		if got, err := parseDuration(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("duration %q: got %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]sizeValue{"64MiB": 64 << 20, "1MB": 1e6, "4096": 4096, "0": 0, "-1": 0, "1,5GB": 0, "9EiB": 0, "big": 0} {
		var got sizeValue
		if err := got.Set(text); got != want || (err == nil) != (want != 0) {
			t.Errorf("size %q: got %v, %v", text, got, err)
		}
	}
}

func TestPositions(t *testing.T) {
	now := time.Date(2030, 1, 10, 0, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"end": "<nil> []", "-1d2h": "2030-01-08 22:00:00 +0000 UTC []", "2030-01-01T05:00:00Z": "2030-01-01 05:00:00 +0000 UTC []",
		"3:4100,0:7": "<nil> [{3 4100} {0 7}]", "": "", "12": "", "2h": "", "1:-1": "", "1:1,1:2": "", "2030-01-01": "",
	} {
		p, err := parsePosition(text, now)
		if got := fmt.Sprint(p.time, p.offsets); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
}

func serveFlags() (*serveOptions, *pflag.FlagSet) {
	o, flags := &serveOptions{}, pflag.NewFlagSet("serve", pflag.ContinueOnError)
	o.define(flags)
	return o, flags
}

func TestFlagWinsOverVariableOverConfig(t *testing.T) {
	o, flags := serveFlags()
	env := map[string]string{"SILT_NAME": "variable", "SILT_ZONE": "variable", "SILT_S3_INSTANCE_ROLE": "true"}
	a := &app{getenv: func(name string) string { return env[name] }}
	for _, err := range []error{
		flags.Parse([]string{"--name=flag"}), a.applyEnvironment(flags),
		applyConfig(flags, "name: file\nzone: file\nbucket: file\nflush-interval: 1d\netcd: [one, two]\n"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	c := o.agent
	if got := fmt.Sprintln(c.Name, c.Zone, c.Bucket, c.FlushInterval, c.Etcd, c.S3.InstanceRole); got != "flag variable file 24h0m0s [one two] true\n" {
		t.Fatal(got)
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"zone: a\nflush_interval: 1s": `line 2: unknown key "flush_interval"`, "zone: a\nzone: b": "twice", "memory: lots": "size",
		"zone: [a]": "plain value", "zone:": "plain value", "- a": "want lines", "zone: a\n---\nzone: b": "one YAML document", "config: x": "unknown key",
	} {
		_, flags := serveFlags()
		if err := applyConfig(flags, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzSettings(f *testing.F) {
	for _, seed := range []string{"1d2h", "-2h", "3:4,5:6", "2030-01-01T05:00:00Z", "64MiB", "etcd: [a, b]\nmemory: 1GiB"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size sizeValue
		if d, err := parseDuration(text); err == nil && d <= 0 || size.Set(text) == nil && size <= 0 {
			t.Fatalf("accepted as %v or %d", d, size)
		}
		p, _ := parsePosition(text, time.Now())
		for _, o := range p.offsets {
			if o.Partition < 0 || o.Offset < 0 {
				t.Fatalf("accepted as %v", o)
			}
		}
		if o, flags := serveFlags(); applyConfig(flags, text) == nil && (o.agent.Memory <= 0 || o.agent.FlushInterval <= 0) {
			t.Fatalf("accepted as %+v", o)
		}
	})
}

func FuzzEscaping(f *testing.F) {
	f.Add("\x1b]0;title\a\r\x9b\u009b\x7f\u202e é\t")
	f.Fuzz(func(t *testing.T, text string) {
		shown := string(appendEscaped(nil, []byte(text)))
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }) {
			t.Fatalf("shown as %q", shown)
		}
		valid, back := strings.ToValidUTF8(text, ""), ""
		encoded, _ := json.Marshal(valid)
		if err := json.Unmarshal(appendEscaped(nil, encoded), &back); err != nil || back != valid {
			t.Fatalf("as JSON it came back as %q, %v", back, err)
		}
	})
}
