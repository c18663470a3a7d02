package clientcmd

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// Device returns the command "topoplace device".
func Device(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "device",
		Short: "Mark a node's devices unhealthy, or healthy again",
		Long: `Mark a node's devices unhealthy, or healthy again. An unhealthy device is not
granted, and the members that hold it are degraded. 'topoplace describe node' lists
the devices. A device that its agent reports as unhealthy stays so until the agent says otherwise.`,
		Example: "  topoplace device unhealthy gpu-7 gpu3\n  topoplace device healthy gpu-7 nvidia.com/gpu=gpu3",
	}
	return withSubcommands(cmd,
		newMarkCommand(a, "unhealthy", "Stop granting devices", true),
		newMarkCommand(a, "healthy", "Take the mark off devices", false))
}

// withSubcommands makes a misspelt subcommand an error. Cobra alone would print help and succeed.
func withSubcommands(cmd *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(subcommands...)
	return cmd
}

func newMarkCommand(a *cli.App, health, short string, unhealthy bool) *cobra.Command {
	return &cobra.Command{
		Use:               health + " NODE [RESOURCE=]ID...",
		Short:             short,
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: completeDevices(a),
		RunE: a.Online(func(ctx context.Context, c *client.Client, args []string) error {
			node, err := c.GetNode(ctx, &pb.GetNodeRequest{Name: args[0]})
			if err != nil {
				return err
			}
			refs, err := parseEach(args[1:], func(word string) (*pb.DeviceRef, error) { return findDevice(node, word) })
			if err != nil {
				return err
			}
			request := &pb.UpdateNodeRequest{Name: node.GetName(), RemoveUnhealthy: refs}
			if unhealthy {
				request.SetUnhealthy, request.RemoveUnhealthy = refs, nil
			}
			if _, err := c.UpdateNode(ctx, request); err != nil {
				return err
			}
			for _, ref := range refs {
				a.Printf("%s\n", output.Printable(fmt.Sprintf("device %s=%s on %s marked %s", ref.GetResource(), ref.GetId(), node.GetName(), health)))
			}
			return nil
		}),
	}
}

// knownDevices includes those that carry a mark but have left the machine.
func knownDevices(node *pb.Node) []*pb.DeviceRef {
	var refs []*pb.DeviceRef
	for _, d := range node.GetMachine().GetDevices() {
		refs = append(refs, &pb.DeviceRef{Resource: d.GetResource(), Id: d.GetId()})
	}
	for _, marked := range node.GetUnhealthyDevices() {
		if !slices.ContainsFunc(refs, func(r *pb.DeviceRef) bool {
			return r.GetResource() == marked.GetResource() && r.GetId() == marked.GetId()
		}) {
			refs = append(refs, marked)
		}
	}
	return refs
}

func findDevice(node *pb.Node, word string) (*pb.DeviceRef, error) {
	resource, id := cutResource(word)
	matches := slices.DeleteFunc(knownDevices(node), func(r *pb.DeviceRef) bool {
		return r.GetId() != id || resource != "" && r.GetResource() != resource
	})
	switch len(matches) {
	case 1:
		return matches[0], nil
	case 0:
		return nil, fmt.Errorf("node %s has no device %q; 'topoplace describe node' lists its devices", output.Printable(node.GetName()), word)
	default:
		return nil, cli.UsageErrorf("%q is a device of %s; write RESOURCE=ID", id, output.Printable(output.JoinEach(matches, " and of ", (*pb.DeviceRef).GetResource)))
	}
}

func completeDevices(a *cli.App) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return a.CompleteNodes(cmd, nil, prefix)
		}
		return a.CompleteNames(cmd, args[1:], prefix, func(ctx context.Context, c *client.Client) []string {
			node, _ := c.GetNode(ctx, &pb.GetNodeRequest{Name: args[0]}) // Completion has nowhere to show an error.
			return convert.Map(knownDevices(node), (*pb.DeviceRef).GetId)
		})
	}
}
