package clientcmd

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Quota returns the command "topoplace quota".
func Quota(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota NAMESPACE RESOURCE=QUANTITY...",
		Short: "Cap what a namespace may hold",
		Long: `Cap what a namespace may hold. The caps replace all earlier ones, and a resource
that is not named has none. What the namespace already holds stays.

'topoplace get quotas' lists quotas with their use, and 'topoplace delete quota' removes one.`,
		Example:           "  topoplace quota research cpu=512 memory=2Ti nvidia.com/gpu=32",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: cli.OnlyFirst(a.CompleteQuotas),
	}
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		namespace := a.GivenNamespace
		if resource, _ := cutResource(args[0]); resource == "" {
			namespace, args = args[0], args[1:]
		}
		if namespace == "" || len(args) == 0 {
			return cli.UsageErrorf("give a namespace and its caps, as in 'topoplace quota research cpu=512'; 'topoplace get quotas' lists them")
		}
		hard, err := cli.ParsePairs("quota", args)
		if err != nil {
			return err
		}
		quota, err := c.SetQuota(ctx, &pb.SetQuotaRequest{Namespace: namespace, Hard: hard})
		if err != nil {
			return err
		}
		a.Warn(quota.GetWarnings()...)
		return a.Print(*format, quota, func() { output.QuotaTable(quota).Write(a.Stdout) })
	})
	return cmd
}
