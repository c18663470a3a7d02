package agentcmd

import (
	"cmp"
	"context"

	"github.com/spf13/pflag"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/kubeletconfig"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/fit/kubelet"
	"github.com/topoplace/topoplace/service/kube"
)

// kubeletFlags say where a kubelet's settings come from.
type kubeletFlags struct {
	files                     kubeletconfig.Sources
	kubeconfig, root, version string
	// running is set while the kubelet is observed.
	running *observe.Kubelet
}

func (k *kubeletFlags) add(f *pflag.FlagSet) {
	f.StringVar(&k.files.File, "kubelet-config", "", "the kubelet's configuration `file`, which makes this a kubelet node")
	f.StringVar(&k.files.DropInDir, "kubelet-config-dir", "", "the kubelet's `folder` of drop-in files (default: the running kubelet's)")
	f.StringVar(&k.kubeconfig, "kubeconfig", "", "read the kubelet's /configz through the API server of this `file`, in place of --kubelet-config")
	f.StringVar(&k.version, "kubelet-version", "", "the kubelet's `version`, such as 1.31, where no cluster gives it (default: 1.34)")
	f.StringVar(&k.root, "kubelet-root", observe.DefaultDir, "the kubelet's root `folder`, to observe its allocations; off only predicts them")
}

func (k *kubeletFlags) given() bool { return k.files.File != "" || k.kubeconfig != "" }

func (k *kubeletFlags) check() error {
	if k.kubeconfig != "" && (k.files.File != "" || k.files.DropInDir != "") {
		return cli.UsageErrorf("give --kubeconfig or the kubelet's files, not both")
	}
	return kubelet.CheckVersion("--kubelet-version", k.version)
}

func (k *kubeletFlags) read(ctx context.Context, node string) (*pb.KubeletSettings, []string, error) {
	if k.kubeconfig != "" {
		settings, err := k.readConfigz(ctx, node)
		return settings, nil, err
	}
	from := k.files
	if k.running != nil {
		from.Args = k.running.Args()
	}
	settings, warnings, err := kubeletconfig.Load(from)
	if err != nil {
		return nil, nil, cli.UsageErrorf("--kubelet-config: %w", err)
	}
	if k.running != nil && from.Args == nil {
		warnings = append(warnings, "the kubelet's flags cannot be seen, so only its files are read: run the agent in the host's PID namespace, or give --kubeconfig")
	}
	settings.Version = k.version
	return settings, warnings, nil
}

func (k *kubeletFlags) readConfigz(ctx context.Context, node string) (*pb.KubeletSettings, error) {
	core, err := kube.Connect(k.kubeconfig)
	if err != nil {
		return nil, cli.UsageErrorf("%w", err)
	}
	reply, version, err := kube.KubeletOf(ctx, core, node)
	if err != nil {
		return nil, err
	}
	settings, err := kubeletconfig.FromConfigz(reply)
	if err != nil {
		return nil, err
	}
	settings.Version = cmp.Or(version, k.version)
	return settings, nil
}
