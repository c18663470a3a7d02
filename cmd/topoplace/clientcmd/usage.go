package clientcmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/usagetable"
	"github.com/topoplace/topoplace/service/client"
)

// Usage returns the command "topoplace usage".
func Usage(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "usage",
		Short: "Sum the GPU-hours, CPU-hours and memory that teams have held",
		Long: `Sum what reservations have held over time, those that still run included. Days
are in UTC, and are kept for 13 months. Without -n, every namespace that you may read counts.

Tables and CSV are in hours, with bytes as GiB-hours. JSON and YAML are in seconds.`,
		Example: `  topoplace usage --since 2026-11-01
  topoplace usage -n lab --by creator
  topoplace usage --since 2026-11-01 --until 2026-11-30 --by day,namespace -o csv`,
		Args: cobra.NoArgs,
	}
	request, format := &pb.GetUsageRequest{}, formatOrCSV{output.FormatTable}
	cmd.Flags().StringVar(&request.Since, "since", "", "the first `day` to count, such as 2026-11-01 (default the oldest that is kept)")
	cmd.Flags().StringVar(&request.Until, "until", "", "the last `day` to count (default today)")
	cmd.Flags().StringSliceVar(&request.By, "by", []string{"namespace"}, "the `groups` to give a row for: any of namespace, creator and day")
	cmd.Flags().VarP(&format, "output", "o", "table, csv, json or yaml")
	cli.CompleteFlag(cmd, "by", "namespace", "creator", "day")
	cli.CompleteFlag(cmd, "output", "table", "csv", "json", "yaml")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		if len(request.GetBy()) == 0 {
			return cli.UsageErrorf("--by needs namespace, creator or day")
		}
		request.Namespace = a.GivenNamespace
		report, err := c.GetUsage(ctx, request)
		if err != nil {
			return err
		}
		if request.GetSince() != "" && request.GetSince() < report.GetKeptSince() {
			a.Warn("usage from before " + report.GetKeptSince() + " is not kept")
		}
		if format.Format == formatCSV {
			return usagetable.WriteCSV(a.Stdout, report.GetUsage(), request.GetBy())
		}
		return a.Print(format.Format, report, func() {
			if len(report.GetUsage()) == 0 {
				a.Notef("Nothing was held on those days.")
				return
			}
			output.UsageTable(report.GetUsage(), request.GetBy()).Write(a.Stdout)
		})
	})
	return cmd
}

const formatCSV output.Format = "csv"

// formatOrCSV is the value of -o for a command that can also write CSV.
type formatOrCSV struct{ output.Format }

// Set reads the flag.
func (f *formatOrCSV) Set(text string) error {
	if output.Format(text) == formatCSV {
		f.Format = formatCSV
	} else if f.Format.Set(text) != nil {
		return errors.New("choose table, csv, json or yaml")
	}
	return nil
}
