//go:build integration

package servers

import "testing"

func TestMinIOKeepsItsBucketsOverARestart(t *testing.T) {
	m, err := StartMinIO(t.Context(), t.TempDir())
	must(t, err)
	defer func() { m.Kill() }()
	must(t, m.MakeBucket(t.Context(), "bucket"))
	must(t, m.Restart(t.Context()))
	requireMention(t, m.MakeBucket(t.Context(), "bucket"), "already own")
}
