package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent"
)

// AddOutputFlag gives a command -o table|wide|json|yaml.
func AddOutputFlag(cmd *cobra.Command) *output.Format {
	format := output.FormatTable
	cmd.Flags().VarP(&format, "output", "o", "table, wide, json or yaml")
	CompleteFlag(cmd, "output", string(output.FormatTable), string(output.FormatWide), string(output.FormatJSON), string(output.FormatYAML))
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

// AddNodeFlag gives a command --node, for the name of this machine.
func AddNodeFlag(a *App, cmd *cobra.Command, node *string) {
	cmd.Flags().StringVar(node, "node", cmp.Or(a.Getenv("TOPOPLACE_NODE"), agent.Hostname()), "this machine's `name` in the fleet ($TOPOPLACE_NODE)")
}

// singleFlags choose what a command acts on. Given twice, one would silently lose its first value.
var singleFlags = []string{"namespace", "selector", "node", "source", "by", "filename", "slices", "without"}

// singleValue is a flag's value that cannot be replaced by another.
type singleValue struct {
	pflag.Value
	given bool
}

// Set reads the flag.
func (v *singleValue) Set(text string) error {
	if v.given && text != v.String() {
		return fmt.Errorf("it takes one value, and is already %q", v.String())
	}
	v.given = true
	return v.Value.Set(text)
}

// refuseRepeats applies singleValue to those of singleFlags that do not take a list.
func refuseRepeats(flags *pflag.FlagSet) {
	for _, name := range singleFlags {
		if flag := flags.Lookup(name); flag != nil && flag.Value.Type() == "string" {
			flag.Value = &singleValue{Value: flag.Value}
		}
	}
}
