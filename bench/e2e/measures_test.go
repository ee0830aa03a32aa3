//go:build integration

package e2e

import (
	"testing"
	"time"
)

func TestTheArchivesMeasuresReadBackWhatTheyStore(t *testing.T) {
	const delay = 30 * time.Millisecond
	t.Run("storage", func(t *testing.T) { must(t, harness(t).Storage(t.Context(), 10_000, 1000)) })
	t.Run("requests", func(t *testing.T) { must(t, harness(t).Requests(t.Context(), 500*time.Millisecond)) })
	t.Run("index", func(t *testing.T) { must(t, harness(t).Index(t.Context(), 20_000)) })
	t.Run("cold", func(t *testing.T) { must(t, harness(t).Cold(t.Context(), 20_000, delay)) })
	t.Run("beside", func(t *testing.T) { must(t, harness(t).Beside(t.Context(), 5000, time.Second, delay)) })
}
