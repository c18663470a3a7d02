package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/topoplace/topoplace/service/agent"

	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

// AddOutputFlag gives a command -o table|json|yaml.
func AddOutputFlag(cmd *cobra.Command) *output.Format {
	format := output.FormatTable
	cmd.Flags().VarP(&format, "output", "o", "table, json or yaml")
	CompleteFlag(cmd, "output", string(output.FormatTable), string(output.FormatJSON), string(output.FormatYAML))
	return &format
}

// ParsePairs reads KEY=VALUE words. what names them in errors.
func ParsePairs(what string, texts []string) (map[string]string, error) {
	pairs := make(map[string]string, len(texts))
	for _, text := range texts {
		key, value, ok := strings.Cut(text, "=")
		if !ok || key == "" {
			return nil, UsageErrorf("%s: %q is not KEY=VALUE", what, text)
		}
		if _, twice := pairs[key]; twice {
			return nil, UsageErrorf("%s: %s is given twice", what, key)
		}
		pairs[key] = value
	}
	return pairs, nil
}

// ParseTaint reads KEY[=VALUE][:EFFECT].
func ParseTaint(text string) *pb.Taint {
	rest, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(rest, "=")
	return &pb.Taint{Key: key, Value: value, Effect: effect}
}

func AddNodeFlag(a *App, cmd *cobra.Command, node *string) {
	cmd.Flags().StringVar(node, "node", cmp.Or(a.Getenv("TOPOPLACE_NODE"), agent.Hostname()), "this machine's `name` in the fleet ($TOPOPLACE_NODE)")
}
