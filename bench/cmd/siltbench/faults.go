package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/silt/silt/bench/internal/faults"
)

func faultsCommand(s *setup) *cobra.Command {
	o := faults.Options{Log: os.Stderr}
	cmd := &cobra.Command{
		Use:   "faults",
		Short: "Kill, freeze, wipe and cut off agents under load, and check the history",
		Long: "A seed fixes the faults and their order, but not how they fall among the writes.\n" +
			"A failure prints its seed, and keeps the data and the logs.",
		Example: "  siltbench faults --duration 30m",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("seed") {
				o.Seed = uint64(rand.Uint32())
			}
			return s.run(cmd.Context(), func(silt, dir string) error {
				o.Silt, o.Dir, o.ServeFlags = silt, dir, s.serveFlags
				result, err := faults.Run(cmd.Context(), o)
				if err == nil {
					fmt.Printf("seed %d: %d episodes of faults, %d of %d records acknowledged, %d commits by Kafka's classic protocol and %d by its consumer protocol, "+
						"%d packs and %d segments replaced and deleted, no violation\n",
						o.Seed, result.Episodes, result.Acked, result.Sent, result.ClassicCommits, result.ConsumerCommits, result.PacksDeleted, result.SegmentsDeleted)
				}
				return err
			})
		},
	}
	cmd.Flags().DurationVar(&o.Duration, "duration", time.Minute, "how long new faults keep coming")
	cmd.Flags().Uint64Var(&o.Seed, "seed", 0, "the seed of the faults (default: random)")
	cmd.Flags().Float64Var(&o.Rate, "rate", 400, "records a second, of all producers together")
	cmd.Flags().IntVar(&o.Replicas, "replicas", 3, "3 or 5; the run starts with as many agents")
	return cmd
}
