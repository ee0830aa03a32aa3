package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/silt/silt/client"
)

// reading is one run of `silt read` or `silt consume`.
type reading struct {
	app         *app
	from, until position
	limit       countValue
	follow      bool
	partitions  []int32
	key         string
	hasKey      bool

	printed atomic.Int64
	buffer  bytes.Buffer
}

func (a *app) newReading(cmd *cobra.Command, fromUsage string) *reading {
	r := &reading{app: a, from: position{text: "start"}}
	flags := cmd.Flags()
	flags.Var(&r.from, "from", fromUsage+": "+positionHelp)
	flags.Var(&r.until, "until", "where to stop, exclusive; takes what --from does")
	flags.VarP(&r.limit, "limit", "n", "stop after this many records")
	flags.BoolVarP(&r.follow, "follow", "f", false, "wait for new records instead of stopping at the end")
	flags.Int32SliceVar(&r.partitions, "partition", nil, "read only these `PARTITIONS`, comma-separated")
	flags.Lookup("partition").DefValue = ""
	flags.StringVar(&r.key, "key", "", "print only the records with this `KEY`")
	flags.StringVar(&a.zone, "zone", "", "read from an agent in this `ZONE`, if it has one")
	fromEnvironment(flags, "zone")
	cmd.Args = arguments(1, 1)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		r.hasKey = flags.Changed("key")
		switch {
		case r.follow && r.until.text != "":
			return usagef("--until stops and --follow doesn't; give one of them")
		case r.until.text == "start":
			return usagef("--until start would read nothing")
		}
		return nil
	}
	return r
}

func (a *app) readCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "read TOPIC", Short: "Print a topic's records",
		Long: `Print a topic's records, a value a line, and stop at the end. Nothing is committed.
Each partition is in order; partitions are mixed. PARTITION:OFFSET reads only the partitions
that it names, unless --partition is given.`,
		Example: `  silt read orders --from -2h --key o-17
  silt read orders --from 3:4100 -n 10 --json
  silt read orders --from end -f`,
	}
	r := a.newReading(cmd, "where to start")
	return a.withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		if len(r.partitions) == 0 {
			r.partitions = append(r.from.partitions(), r.until.partitions()...)
		}
		defer r.showProgress()()
		for records, err := range c.ReadBatches(ctx, args[0], r.options(ctx, c, args[0])...) {
			if err != nil {
				return r.outcome(ctx, err)
			}
			if _, full, err := r.print(records); full || err != nil {
				return err
			}
		}
		return nil
	})
}

func (a *app) consumeCommand() *cobra.Command {
	var group string
	cmd := &cobra.Command{
		Use: "consume TOPIC --group GROUP", Short: "Print the records that a group hasn't seen, and commit them",
		Long: `Print a topic's records from a group's cursors, commit each after it is printed, and stop when
caught up. It replaces the group's present member. Records that --key leaves out are committed too.`,
		Example: `  silt consume orders --group billing
  silt consume orders --group alerts --from end -f --json`,
	}
	r := a.newReading(cmd, "where a new group starts")
	cmd.Flags().StringVarP(&group, "group", "g", "", "the `GROUP` whose cursors to use; created if need be")
	cobra.CheckErr(cmd.MarkFlagRequired("group"))
	return a.withClient(cmd, func(ctx context.Context, c *client.Client, args []string) error {
		defer r.showProgress()()
		err := c.Consume(ctx, args[0], group, func(_ context.Context, records []client.Record) error {
			handled, full, err := r.print(records)
			// As a stop and not an error, so that it can't hide a commit that fails.
			if errors.Is(err, errOutputClosed) {
				return client.StopAfter(0)
			}
			if full && err == nil {
				return client.StopAfter(handled)
			}
			return err
		}, r.options(ctx, c, args[0])...)
		return r.outcome(ctx, err)
	})
}

func (r *reading) options(ctx context.Context, c *client.Client, topic string) []client.ReadOption {
	gaps := &gapNotes{app: r.app, client: c, topic: topic}
	options := []client.ReadOption{
		r.from.from(), client.Partitions(r.partitions...), client.Borrow(),
		client.OnGap(func(partition int32, start, end int64) { gaps.pass(ctx, partition, start, end) }),
	}
	if !r.follow {
		options = append(options, r.until.until())
	}
	if !allFlushed(ctx, c, topic, r.until.offsets) {
		options = append(options, client.UntilEnd()) // Or the read would wait for offsets past the end.
	}
	return options
}

// allFlushed reports whether the bucket is known to reach the positions. A read up to those needs
// no owner.
func allFlushed(ctx context.Context, c *client.Client, topic string, positions []client.Position) bool {
	if len(positions) == 0 {
		return true
	}
	status, err := c.DescribeTopic(ctx, topic)
	return err == nil && !slices.ContainsFunc(positions, func(p client.Position) bool {
		return int(p.Partition) >= len(status.Partitions) || p.Offset > status.Partitions[p.Partition].Flushed
	})
}

// outcome counts a signal as the way to end --follow.
func (r *reading) outcome(ctx context.Context, err error) error {
	if r.follow && ctx.Err() != nil && (err == ctx.Err() || err == context.Cause(ctx)) {
		return nil
	}
	return err
}

// showProgress stays away from a pipe, whose other end may be using the terminal.
func (r *reading) showProgress() (stop func()) {
	if !r.app.stdoutIsFile {
		return func() {}
	}
	return r.app.showProgress(func() string { return count(r.printed.Load(), "record") + " read" })
}

// print writes the records that match. It returns how many it went through, and whether it has
// reached --limit.
func (r *reading) print(records []client.Record) (handled int, full bool, err error) {
	r.buffer.Reset()
	encoder := newJSONEncoder(&r.buffer)
	for ; handled < len(records) && !full; handled++ {
		record := &records[handled]
		if r.hasKey && (record.Key == nil || string(record.Key) != r.key) {
			continue
		}
		if !r.app.json {
			r.buffer.Write(record.Value)
			r.buffer.WriteByte('\n')
		} else if err := encoder.Encode(recordToJSON(record)); err != nil {
			return 0, false, fmt.Errorf("partition %d, offset %d: %w", record.Partition, record.Offset, err)
		}
		full = r.printed.Add(1) == int64(r.limit)
	}
	_, err = r.buffer.WriteTo(r.app.stdout)
	return handled, full, err
}

// gapNotes tells the user of the recorded gaps that a reader passes.
type gapNotes struct {
	app    *app
	client *client.Client
	topic  string
	status client.TopicStatus
	noted  map[[2]int64]bool // By partition and start.
}

func (n *gapNotes) pass(ctx context.Context, partition int32, start, end int64) {
	if len(n.recorded(partition, start, end)) == 0 {
		status, err := n.client.DescribeTopic(ctx, n.topic)
		if err != nil {
			n.app.notef("passing offsets %d to %d of partition %d, which hold no records; the reason can't be looked up: %v", start, end-1, partition, err)
			return
		}
		n.status = status
	}
	if n.noted == nil {
		n.noted = map[[2]int64]bool{}
	}
	gaps := n.recorded(partition, start, end)
	if len(gaps) == 0 {
		n.app.notef("passing offsets %d to %d of partition %d, which hold no records", start, end-1, partition)
	}
	for _, g := range gaps {
		if id := [2]int64{int64(partition), g.Start}; !n.noted[id] {
			n.noted[id] = true
			n.app.notef("passing a gap in %s", gapText(partition, g))
		}
	}
}

func (n *gapNotes) recorded(partition int32, start, end int64) []client.Gap {
	for _, p := range n.status.Partitions {
		if p.Partition == partition {
			return slices.DeleteFunc(slices.Clone(p.Gaps), func(g client.Gap) bool { return g.End <= start || g.Start >= end })
		}
	}
	return nil
}
