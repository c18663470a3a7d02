package clientcmd

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/slurm"
)

func newSlurmConfigCommand(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Write Slurm's node lines, gres.conf and topology.conf from the inventory",
		Example: `  topoplace slurm config
  topoplace slurm config --dir /etc/slurm -l pool=hpc --switches block,rack --features rack
  topoplace slurm config --blocks nvidia.com/gpu.clique --block-sizes 16,64`,
		Args: cobra.NoArgs,
	}
	var options slurm.ConfigOptions
	f := cmd.Flags()
	dir := f.String("dir", "", "write nodes.conf, gres.conf and topology.conf in this `folder` instead of printing them")
	force := f.Bool("force", false, "also replace files that this command did not write")
	selector := f.StringP("selector", "l", "", "describe only nodes that match this label `selector`")
	f.StringSliceVar(&options.Switches, "switches", nil, "the label `keys` that form the tree of switches, widest first (default: the server's topology levels)")
	f.StringVar(&options.Blocks, "blocks", "", "write topology/block in place of topology/tree, with a block for each value of this label `key`")
	f.IntSliceVar(&options.BlockSizes, "block-sizes", nil, "with --blocks, Slurm's BlockSizes as `numbers` of nodes (default: the smallest block's)")
	f.Lookup("block-sizes").DefValue = ""
	f.StringSliceVar(&options.Features, "features", nil, "label `keys` to offer to sbatch --constraint, as KEY-VALUE")
	f.StringVar(&options.DeviceDir, "device-dir", "/dev", "the `folder` of the GPUs' device files on the nodes")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, _ []string) error {
		if len(options.BlockSizes) > 0 && options.Blocks == "" {
			return cli.UsageErrorf("--block-sizes needs --blocks")
		}
		if !f.Changed("switches") {
			status, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
			if err != nil {
				return err
			}
			options.Switches = status.GetTopologyLevels()
		}
		list, err := c.AllNodes(ctx, &pb.ListNodesRequest{LabelSelector: *selector, Full: true})
		if err != nil {
			return err
		}
		config, err := slurm.NewConfig(list.GetNodes(), options)
		a.Warn(config.Warnings...)
		if err != nil {
			return err
		}
		asked := options.Features
		if f.Changed("switches") {
			asked = append(asked, options.Switches...)
		}
		for _, key := range asked {
			if !config.HasLabel(key) {
				a.Warn(fmt.Sprintf("no node has the label %q", key))
			}
		}
		if options.Blocks != "" {
			a.Notef("This topology.conf needs TopologyPlugin=topology/block in slurm.conf.")
		}
		if *dir != "" {
			return writeSlurmConfig(a, *dir, config, *force)
		}
		a.Printf("%s", output.JoinEach(config.Files, "\n", func(file slurm.File) string { return "# " + file.Name + "\n" + file.Text }))
		return nil
	})
	return cmd
}

func writeSlurmConfig(a *cli.App, dir string, config slurm.Config, force bool) error {
	for _, file := range config.Files {
		path := filepath.Join(dir, file.Name)
		heading, _, _ := strings.Cut(file.Text, "\n")
		old, err := os.ReadFile(path)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if len(old) > 0 && !strings.HasPrefix(string(old), heading) && !force {
			return cli.UsageErrorf("%s was not written by this command; move it away, or replace it with --force", path)
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, file := range config.Files {
		// Every one of Slurm's commands reads these files, as any user and at any moment.
		err := renameio.WriteFile(filepath.Join(dir, file.Name), []byte(file.Text), 0o644, renameio.WithStaticPermissions(0o644))
		if err != nil {
			return err
		}
	}
	a.Printf("wrote nodes.conf, gres.conf and topology.conf for %s in %s\n", output.Counted(len(config.Nodes), "node"), output.Printable(dir))
	return nil
}
