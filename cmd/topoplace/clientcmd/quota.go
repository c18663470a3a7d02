package clientcmd

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Quota returns the command "topoplace quota".
func Quota(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota NAMESPACE [RESOURCE=QUANTITY...]",
		Short: "Set what a namespace may hold, and can count on",
		Long: `Set a namespace's caps, guarantee, weight and highest priority. Together they replace
its whole quota: a resource that is not named has no cap. What it already holds stays.

'topoplace get quotas' lists quotas with their use, and 'topoplace delete quota' removes one.`,
		Example: `  topoplace quota research cpu=512 memory=2Ti nvidia.com/gpu=32
  topoplace quota vision --guaranteed nvidia.com/gpu=16 --weight 2 --max-priority 100`,
		ValidArgsFunction: cli.OnlyFirst(a.CompleteQuotas),
	}
	request, format, flags := &pb.SetQuotaRequest{}, cli.AddOutputFlag(cmd), cmd.Flags()
	guaranteed := flags.StringSlice("guaranteed", nil, "the `amounts` that it can always get back from borrowers: RESOURCE=QUANTITY,...")
	flags.Int32Var(&request.Weight, "weight", 0, "its share of what no guarantee covers (default 1)")
	flags.Int32Var(&request.MaxPriority, "max-priority", 0, "the most that a user's priority counts for against anyone else's work")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		request.Namespace = a.GivenNamespace
		if len(args) > 0 && !strings.Contains(args[0], "=") {
			request.Namespace, args = args[0], args[1:]
		}
		if request.GetNamespace() == "" || len(args)+len(*guaranteed) == 0 && !flags.Changed("weight") && !flags.Changed("max-priority") {
			return cli.UsageErrorf("give a namespace and its caps, as in 'topoplace quota research cpu=512'; 'topoplace get quotas' lists them")
		}
		if flags.Changed("weight") && request.GetWeight() < 1 {
			return cli.UsageErrorf("--weight must be at least 1")
		}
		var errHard, errGuaranteed error
		request.Hard, errHard = cli.ParsePairs("quota", args)
		request.Guaranteed, errGuaranteed = cli.ParsePairs("--guaranteed", *guaranteed)
		if err := cmp.Or(errHard, errGuaranteed); err != nil {
			return err
		}
		quota, err := c.SetQuota(ctx, request)
		if err != nil {
			return err
		}
		a.Warn(quota.GetWarnings()...)
		return a.Print(*format, quota, func() { output.QuotaTable(quota).Write(a.Stdout) })
	})
	return cmd
}
