package agentcmd

import (
	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/api/convert"
)

// Discover returns the command "topoplace discover".
func Discover(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "discover",
		Short: "Show this machine's sockets, cores, memory and devices",
		Long: `Read the hardware as the agent would, and print it. No server is needed.
Faulty firmware data is repaired, with a warning on standard error.`,
		Example: `  topoplace discover
  topoplace discover --root ./dump -o json
  topoplace discover --hwloc-xml node.xml --nvidia-topo topo.txt`,
		Args: cobra.NoArgs,
	}
	flags := addSourceFlags(cmd)
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		sources, err := flags.sources()
		if err != nil {
			return err
		}
		found, err := discover.Read(cmd.Context(), sources)
		if err != nil {
			return cli.UsageErrorf("%w", err)
		}
		a.Warn(found.Warnings...)
		return a.Print(*format, convert.MachineProto(&found.Machine.Hardware), func() { a.PrintMachine(found.Machine) })
	}
	return cmd
}

// sourceFlags say where discover and agent learn the hardware.
type sourceFlags struct {
	discover.Sources
	smi string
}

func addSourceFlags(cmd *cobra.Command) *sourceFlags {
	s, f := &sourceFlags{}, cmd.Flags()
	f.SortFlags = false
	f.StringVar(&s.Root, "root", "/", "the `folder` that holds sys/ and proc/: a dump, or a container's host mount")
	f.StringVar(&s.HwlocXML, "hwloc-xml", "", "read the machine from lstopo's XML `file` in place of sysfs")
	f.StringVar(&s.smi, "nvidia-smi", "", "the `program` to ask about GPUs, or off (default: the one on PATH, unless --root or --hwloc-xml is given)")
	f.StringVar(&s.SavedQuery, "nvidia-query", "", "`file` with the saved output of nvidia-smi --query-gpu=index,uuid,pci.bus_id,name,memory.total --format=csv")
	f.StringVar(&s.SavedTopo, "nvidia-topo", "", "`file` with the saved output of nvidia-smi topo -m")
	f.StringVar(&s.SavedList, "nvidia-list", "", "`file` with the saved output of nvidia-smi -L, which lists MIG instances")
	f.StringVar(&s.Config, "config", "", "YAML `file` that maps devices to resources and corrects their locality or health")
	return s
}

func (s *sourceFlags) sources() (discover.Sources, error) {
	sources := s.Sources
	switch {
	case s.HwlocXML != "" && s.Root != "/":
		return sources, cli.UsageErrorf("--hwloc-xml cannot be combined with --root")
	case s.smi == "off":
	case s.smi != "":
		var err error
		sources.SMI, err = discover.NewSMI(s.smi)
		if err != nil {
			return sources, cli.UsageErrorf("--nvidia-smi: %w", err)
		}
	case s.Root == "/" && s.HwlocXML == "":
		// A dump or a file may well describe another machine than the one nvidia-smi sees.
		sources.SMI = discover.FindSMI()
	}
	return sources, nil
}
