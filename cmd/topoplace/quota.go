package main

import (
	"context"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

func init() { register(newQuotaCommand) }

func newQuotaCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "quota NAMESPACE RESOURCE=QUANTITY...",
		Short: "Cap what a namespace may hold",
		Long: `Cap what a namespace may hold. The caps replace all earlier ones, and a resource
that is not named has none. What the namespace already holds stays.

'topoplace get quotas' lists quotas with their use, and 'topoplace delete quota' removes one.`,
		Example:           "  topoplace quota research cpu=512 memory=2Ti nvidia.com/gpu=32",
		Args:              cobra.MinimumNArgs(1),
		ValidArgsFunction: onlyFirst(a.completeQuotas),
	}
	format := addOutputFlag(cmd)
	cmd.RunE = a.online(func(ctx context.Context, c *client.Client, args []string) error {
		namespace := a.namespace
		if resource, _ := cutResource(args[0]); resource == "" {
			namespace, args = args[0], args[1:]
		}
		if namespace == "" || len(args) == 0 {
			return usageErrorf("give a namespace and its caps, as in 'topoplace quota research cpu=512'; 'topoplace get quotas' lists them")
		}
		hard, err := parsePairs("quota", args)
		if err != nil {
			return err
		}
		quota, err := c.SetQuota(ctx, &pb.SetQuotaRequest{Namespace: namespace, Hard: hard})
		if err != nil {
			return err
		}
		return a.print(*format, quota, func() { quotaTable(quota).write(a.stdout) })
	})
	return cmd
}

func quotaTable(quotas ...*pb.Quota) *table {
	t := newTable("NAMESPACE", "RESOURCE", "USED", "HARD")
	for _, q := range quotas {
		for _, name := range resourceOrder(q.GetHard()) {
			t.row(q.GetNamespace(), name, roundedQuantity(name, q.GetUsed()[name]), roundedQuantity(name, q.GetHard()[name]))
		}
	}
	return t
}
