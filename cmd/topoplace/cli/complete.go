package cli

import (
	"context"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// CompleteFlag offers a flag's fixed values to shell completion.
func CompleteFlag(cmd *cobra.Command, flag string, values ...string) {
	CompleteFlagWith(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// CompleteFlagWith has shell completion ask a function for a flag's values.
func CompleteFlagWith(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // Only a misspelt flag name in this program can cause it.
	}
}

// completionTimeout keeps a dead server from freezing the shell.
const completionTimeout = 2 * time.Second

// CompleteNames offers the names that list returns, less those already typed.
// Completion has nowhere to show an error, so it offers nothing after one.
func (a *App) CompleteNames(cmd *cobra.Command, typed []string, prefix string, list func(context.Context, *client.Client) []string) ([]string, cobra.ShellCompDirective) {
	c, err := a.Client()
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	return slices.DeleteFunc(list(ctx, c), func(name string) bool {
		return !strings.HasPrefix(name, prefix) || slices.Contains(typed, name) || !plainWord(name)
	}), cobra.ShellCompDirectiveNoFileComp
}

// plainWord reports whether a name means nothing to a shell. Completion scripts
// expand what they are offered, and names are other people's text.
func plainWord(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.+", r)
	})
}

// CompleteNodes offers the nodes' names.
func (a *App) CompleteNodes(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.CompleteNames(cmd, typed, prefix, func(ctx context.Context, c *client.Client) []string {
		list, _ := c.AllNodes(ctx, &pb.ListNodesRequest{})
		return convert.Map(list.GetNodes(), (*pb.Node).GetName)
	})
}

// CompleteReservations offers the names of the namespace's reservations.
func (a *App) CompleteReservations(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.CompleteNames(cmd, typed, prefix, func(ctx context.Context, c *client.Client) []string {
		list, _ := c.AllReservations(ctx, &pb.ListReservationsRequest{Namespace: a.Namespace()})
		return convert.Map(list.GetReservations(), (*pb.Reservation).GetName)
	})
}

// CompleteQuotas offers the namespaces that have a quota.
func (a *App) CompleteQuotas(cmd *cobra.Command, typed []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return a.CompleteNames(cmd, typed, prefix, func(ctx context.Context, c *client.Client) []string {
		list, _ := c.ListQuotas(ctx, &pb.ListQuotasRequest{})
		return convert.Map(list.GetQuotas(), (*pb.Quota).GetNamespace)
	})
}

// OnlyFirst completes the first argument and no other.
func OnlyFirst(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}
