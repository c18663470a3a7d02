package clientcmd

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/kubeletconfig"
)

// whatIfFlags ask a question of another fleet than the real one.
type whatIfFlags struct {
	add                                    []string
	without                                string
	kubeletConfig, dropIns, kubeletVersion string
}

func addWhatIfFlags(cmd *cobra.Command) *whatIfFlags {
	w, flags := &whatIfFlags{}, cmd.Flags()
	flags.StringArrayVar(&w.add, "add", nil, "answer as if there were more `nodes` like one that exists: COUNT:NODE[:KEY=VALUE,...]")
	flags.StringVar(&w.without, "without", "", "answer as if the nodes that match this label `selector` were gone")
	flags.StringVar(&w.kubeletConfig, "kubelet-config", "", "answer as if every machine were empty and its kubelet had this configuration `file`")
	flags.StringVar(&w.kubeletVersion, "kubelet-version", "", "the `version` of the kubelet in --kubelet-config, such as 1.31 (default: each node's own)")
	flags.StringVar(&w.dropIns, "kubelet-config-dir", "", "a `folder` of drop-in files to lay over --kubelet-config")
	return w
}

// read returns nil for what was not asked.
func (w *whatIfFlags) read(a *cli.App) (*pb.WhatIf, *pb.KubeletSettings, error) {
	add, err := parseEach(w.add, parseAddition)
	if err != nil {
		return nil, nil, err
	}
	kubelet, err := w.kubelet(a)
	if len(add) == 0 && w.without == "" {
		return nil, kubelet, err
	}
	return &pb.WhatIf{Add: add, Without: w.without}, kubelet, err
}

func parseAddition(text string) (*pb.NodeAddition, error) {
	parts := strings.SplitN(text, ":", 3)
	count, err := strconv.ParseInt(parts[0], 10, 32)
	if err != nil || count < 1 || len(parts) < 2 || parts[1] == "" {
		return nil, cli.UsageErrorf("--add: %q is not COUNT:NODE[:KEY=VALUE,...], such as 20:gpu-7 or 16:gpu-7:rack=r9", text)
	}
	addition := &pb.NodeAddition{Count: int32(count), Like: parts[1]}
	if len(parts) == 3 {
		addition.Labels, err = cli.ParsePairs("--add", strings.Split(parts[2], ","))
	}
	return addition, err
}

func (w *whatIfFlags) kubelet(a *cli.App) (*pb.KubeletSettings, error) {
	if w.kubeletConfig == "" && w.dropIns == "" && w.kubeletVersion == "" {
		return nil, nil
	}
	if w.kubeletConfig == "" {
		return nil, cli.UsageErrorf("--kubelet-config-dir and --kubelet-version need --kubelet-config")
	}
	settings, warnings, err := kubeletconfig.Load(kubeletconfig.Sources{File: w.kubeletConfig, DropInDir: w.dropIns})
	if err != nil {
		return nil, cli.UsageErrorf("--kubelet-config: %w", err)
	}
	a.Warn(warnings...)
	settings.Version = w.kubeletVersion
	return settings, nil
}
