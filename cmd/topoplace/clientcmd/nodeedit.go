package clientcmd

import (
	"context"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// Label returns the command "topoplace label".
func Label(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "label NODE... (KEY=VALUE | KEY-)...",
		Short: "Set or remove labels on nodes",
		Long: `Set or remove labels on nodes. What you set or remove here outlasts, and wins
over, what the node's agent and its cluster say.`,
		Example: "  topoplace label gpu-7 rack=r2 spare-\n  topoplace label -l rack=r2 topology.kubernetes.io/zone=b",
	}
	return changingNodes(a, cmd, "labelled", func(words []string) (*pb.UpdateNodeRequest, error) {
		set, remove, err := cutRemovals(words, "KEY=VALUE or KEY-")
		if err != nil {
			return nil, err
		}
		labels, err := cli.ParsePairs("label", set)
		return &pb.UpdateNodeRequest{SetLabels: labels, RemoveLabels: remove}, err
	})
}

// Taint returns the command "topoplace taint".
func Taint(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "taint NODE... (KEY[=VALUE]:EFFECT | KEY[:EFFECT]-)...",
		Short: "Set or remove taints on nodes",
		Long: `Set or remove taints on nodes. EFFECT is NoSchedule, PreferNoSchedule or NoExecute.
NoExecute marks the reservations that do not tolerate it as degraded, and frees nothing.`,
		Example: "  topoplace taint gpu-7 accelerator=nvidia:NoSchedule\n  topoplace taint gpu-7 accelerator-",
	}
	return changingNodes(a, cmd, "updated", func(words []string) (*pb.UpdateNodeRequest, error) {
		set, remove, err := cutRemovals(words, "KEY[=VALUE]:EFFECT or KEY-")
		request := &pb.UpdateNodeRequest{}
		for _, word := range set {
			if !strings.Contains(word, ":") {
				return nil, cli.UsageErrorf("taint %q needs an effect: %[1]s:NoSchedule, PreferNoSchedule or NoExecute", word)
			}
			request.SetTaints = append(request.SetTaints, cli.ParseTaint(word))
		}
		for _, word := range remove {
			request.RemoveTaints = append(request.RemoveTaints, cli.ParseTaint(word))
		}
		return request, err
	})
}

// cutRemovals separates the words that end in a dash. form describes them all, for errors.
func cutRemovals(words []string, form string) (set, remove []string, err error) {
	if len(words) == 0 {
		return nil, nil, cli.UsageErrorf("say what to change: %s", form)
	}
	for _, word := range words {
		if rest, found := strings.CutSuffix(word, "-"); found {
			remove = append(remove, rest)
		} else {
			set = append(set, word)
		}
	}
	return set, remove, nil
}

// cutNodeNames separates leading node names from the changes after them. As with
// kubectl, "node" may come first, or "node/" before each name.
func cutNodeNames(args []string, selected bool) (names, changes []string) {
	for len(args) > 0 && !strings.ContainsAny(args[0], "=:") && !strings.HasSuffix(args[0], "-") {
		names, args = append(names, strings.TrimPrefix(args[0], "node/")), args[1:]
	}
	if len(names) > 0 && (names[0] == "node" || names[0] == "nodes") && (len(names) > 1 || selected) {
		names = names[1:]
	}
	return names, args
}

// changingNodes completes a command that makes one change to each node that is named or selected.
func changingNodes(a *cli.App, cmd *cobra.Command, done string, parse func(changes []string) (*pb.UpdateNodeRequest, error)) *cobra.Command {
	flags := cmd.Flags()
	selector := flags.StringP("selector", "l", "", "in place of names, the nodes that match this label `selector`")
	ifRevision := flags.Int64("if-revision", 0, "refuse unless the node's `revision` is this one")
	// kubectl's users type this. A new value always replaces the old.
	flags.Bool("overwrite", true, "")
	flags.Lookup("overwrite").Hidden = true
	cmd.ValidArgsFunction = a.CompleteNodes
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		names, changes := cutNodeNames(args, *selector != "")
		change, err := parse(changes)
		if err != nil {
			return err
		}
		if flags.Changed("if-revision") {
			change.IfRevision = ifRevision
		}
		names, err = chosenNodes(ctx, a, c, names, *selector)
		if err != nil {
			return err
		}
		return cli.ForEach(ctx, a, names, func(name string) error {
			request := proto.CloneOf(change)
			request.Name = name
			_, err := c.UpdateNode(ctx, request)
			if err == nil {
				a.Printf("node %s %s\n", output.Printable(name), done)
			}
			return err
		})
	})
	return cmd
}

func chosenNodes(ctx context.Context, a *cli.App, c *client.Client, names []string, selector string) ([]string, error) {
	if err := namesOrSelector("nodes", names, selector); err != nil || selector == "" {
		return names, err
	}
	list, err := c.AllNodes(ctx, &pb.ListNodesRequest{LabelSelector: selector})
	if err == nil && len(list.GetNodes()) == 0 {
		a.Notef("No nodes match.")
	}
	return convert.Map(list.GetNodes(), (*pb.Node).GetName), err
}

// Cordon returns the command "topoplace cordon".
func Cordon(a *cli.App) *cobra.Command {
	return cordoning(a, "cordon", "Keep new work off nodes; what is there stays", true)
}

// Uncordon returns the command "topoplace uncordon".
func Uncordon(a *cli.App) *cobra.Command {
	return cordoning(a, "uncordon", "Let nodes take new work again, and end their drains", false)
}

func cordoning(a *cli.App, verb, short string, cordoned bool) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " NODE...", Short: short, Example: "  topoplace " + verb + " gpu-7\n  topoplace " + verb + " -l rack=r2"}
	request := &pb.UpdateNodeRequest{Cordoned: &cordoned}
	if cordoned {
		cmd.Flags().StringVar(&request.CordonReason, "reason", "", "why, as a `text` that 'get nodes' shows")
	}
	return changingNodes(a, cmd, verb+"ed", func(words []string) (*pb.UpdateNodeRequest, error) {
		if len(words) > 0 {
			return nil, cli.UsageErrorf("%q is not a node's name", words[0])
		}
		return request, nil
	})
}
