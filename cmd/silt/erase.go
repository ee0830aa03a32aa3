package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/silt/silt/client"
)

type erasureJSON struct {
	Records           int64     `json:"records"`
	SegmentsRewritten int64     `json:"segments_rewritten"`
	ObjectsDeleted    int64     `json:"objects_deleted"`
	Agents            []string  `json:"agents"`
	Finished          time.Time `json:"finished"`
}

func (a *app) eraseCommand() *cobra.Command {
	var key keyValue
	var destroyed []string
	var yes bool
	cmd := &cobra.Command{
		Use: "erase TOPIC --key KEY", Short: "Remove a key's records everywhere", Args: arguments(1, 1),
		Long: `Remove a key's records from journals, caches, packs, segments and snapshots. Other records keep
their offsets. It fails while an agent's disk is absent, and may be run again.

It can't reach the old versions that a bucket with versioning keeps, or copies and exports.`,
		Example: "  silt erase orders --key customer-17 --yes",
	}
	flags := cmd.Flags()
	flags.Var(&key, "key", "the `KEY` whose records to remove")
	flags.StringArrayVar(&destroyed, "destroyed-disk", nil, "the `ID` of an absent disk that you know to be destroyed; may be repeated")
	flags.BoolVarP(&yes, "yes", "y", false, "don't ask")
	cobra.CheckErr(cmd.MarkFlagRequired("key"))
	return a.withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if !yes {
			if _, err := c.Topic(ctx, args[0]); err != nil {
				return err
			}
			if err := a.confirm(ctx, fmt.Sprintf("Erase every record with key %q from topic %s, for good?", key.text, args[0])); err != nil {
				return err
			}
		}
		stop := a.showWaiting("erasing")
		e, err := c.Erase(ctx, args[0], []byte(key.text), destroyed...)
		if stop(); err != nil {
			return fmt.Errorf("the erasure is not complete: %w", err)
		}
		if a.json {
			return a.printJSON(erasureJSON(e))
		}
		var t table
		t.row("Records erased:", e.Records)
		t.row("Segments rewritten:", e.SegmentsRewritten)
		t.row("Objects deleted:", e.ObjectsDeleted)
		t.row("Agents found clean:", strings.Join(e.Agents, ", "))
		t.row("Last copy gone by:", e.Finished.UTC().Format(timestampLayout))
		return a.printTable(&t)
	})
}
