package clientcmd

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fabric"
)

// maxFabricBytes is several times the output for the 49,151 ports that a subnet can address.
const maxFabricBytes = 128 << 20

type fabricFlags struct {
	files             []string
	leafKey, spineKey string
	dryRun            bool
}

// Fabric returns the command "topoplace fabric".
func Fabric(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fabric -f FILE",
		Short: "Label nodes by their InfiniBand leaf group and spine",
		Long: `Read the saved output of ibnetdiscover, and label each node with its leaf group, which
is the hosts that share leaf switches, and with the spine above that. Hosts are matched
to nodes by name, and those that match none are listed. Other nodes keep their labels.`,
		Example: `  sudo ibnetdiscover > fabric.txt
  topoplace fabric -f fabric.txt --dry-run
  topoplace fabric -f rail0.txt -f rail1.txt --leaf-label rack`,
		Args: cobra.NoArgs,
	}
	o, flags := &fabricFlags{}, cmd.Flags()
	flags.StringArrayVarP(&o.files, "filename", "f", nil, "the saved output of one subnet, as a `file`; - is standard input")
	flags.StringVar(&o.leafKey, "leaf-label", "leaf", "the label's `key` for the leaf group")
	flags.StringVar(&o.spineKey, "spine-label", "spine", "the label's `key` for the spine")
	flags.BoolVar(&o.dryRun, "dry-run", false, "say what would change, and change nothing")
	cmd.MarkFlagsOneRequired("filename")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error { return o.run(ctx, a, c) })
	return cmd
}

func (o *fabricFlags) run(ctx context.Context, a *cli.App, c *client.Client) error {
	layout, err := o.read(a)
	if err != nil {
		return err
	}
	status, errStatus := c.GetStatus(ctx, &pb.GetStatusRequest{})
	list, errList := c.AllNodes(ctx, &pb.ListNodesRequest{})
	if err := cmp.Or(errStatus, errList); err != nil {
		return err
	}
	labelsOf := map[string]map[string]string{}
	for _, n := range list.GetNodes() {
		labelsOf[n.GetName()] = n.GetLabels()
	}
	nodes := slices.Sorted(maps.Keys(labelsOf))
	nodeOf := layout.Match(nodes)
	updates := o.updates(layout, nodeOf, labelsOf)
	a.PrintFabric(layout, nodes, nodeOf, updates)
	if len(nodeOf) == 0 {
		return fmt.Errorf("no host of the fabric has the name of one of the %s, so nothing is labelled", output.Counted(len(nodes), "node"))
	}
	if o.dryRun {
		a.Printf("\n%s would be labelled. Nothing has been changed.\n", output.Counted(len(updates), "node"))
		return nil
	}
	for done, name := range slices.Sorted(maps.Keys(updates)) {
		if _, err := c.UpdateNode(ctx, updates[name]); err != nil {
			return fmt.Errorf("%w\n%d of %d nodes were labelled; running it again is safe", err, done, len(updates))
		}
	}
	a.Printf("\n%s labelled.\n", output.Counted(len(updates), "node"))
	if levels := status.GetTopologyLevels(); !slices.Contains(levels, o.leafKey) {
		a.Notef("--within %s works now. For ranks, the map and Slurm's tree to follow the fabric too, add %s,%[1]s to the server's --topology-levels, which are %[3]s.",
			o.leafKey, o.spineKey, strings.Join(levels, ","))
	}
	return nil
}

func (o *fabricFlags) read(a *cli.App) (fabric.Layout, error) {
	if err := cmp.Or(convert.LabelKey("--leaf-label", o.leafKey), convert.LabelKey("--spine-label", o.spineKey)); err != nil {
		return fabric.Layout{}, err
	}
	if o.leafKey == o.spineKey {
		return fabric.Layout{}, cli.UsageErrorf("--leaf-label and --spine-label must differ")
	}
	var f fabric.Fabric
	for _, path := range o.files {
		text, err := a.ReadFile(path, maxFabricBytes)
		if err != nil {
			return fabric.Layout{}, err
		}
		if err := f.Read(string(text)); err != nil {
			return fabric.Layout{}, cli.UsageErrorf("%s: %w", cli.FileLabel(path), err)
		}
	}
	return f.Layout(), nil
}

// updates has, by name, the nodes whose labels are not yet the fabric's.
func (o *fabricFlags) updates(layout fabric.Layout, nodeOf map[string]string, labelsOf map[string]map[string]string) map[string]*pb.UpdateNodeRequest {
	updates := map[string]*pb.UpdateNodeRequest{}
	for _, g := range layout.Groups {
		for _, host := range g.Hosts {
			name, matched := nodeOf[host]
			has := labelsOf[name]
			if !matched || has[o.leafKey] == g.Name && has[o.spineKey] == g.Spine {
				continue
			}
			updates[name] = &pb.UpdateNodeRequest{Name: name, SetLabels: map[string]string{o.leafKey: g.Name}}
			if g.Spine != "" {
				updates[name].SetLabels[o.spineKey] = g.Spine
			} else if has[o.spineKey] != "" {
				updates[name].RemoveLabels = []string{o.spineKey}
			}
		}
	}
	return updates
}
