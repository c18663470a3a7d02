// Package agentcmd has the commands that read this machine's hardware and report it.
package agentcmd

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/agent"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/agent/enforce/nri"
	"github.com/topoplace/topoplace/service/agent/enforce/resctrl"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

type agentFlags struct {
	*sourceFlags
	node                       string
	labels, taints             []string
	systemCPUs, systemMemory   string
	grantIsolated, once        bool
	maxPods                    int32
	interval, discoverInterval time.Duration

	useWindow time.Duration
	probeAddr string

	kubelet kubeletFlags
	nri     nriFlags
}

// Agent returns the command "topoplace agent".
func Agent(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Report this machine to the server, and keep it up to date",
		Long: `Report this machine's hardware whenever it changes, and send heartbeats between.
With --kubelet-config or --kubeconfig it is a kubelet node, and what the kubelet hands out is reported too.
With --nri, topoplace chooses the CPUs and memory nodes of its containers.`,
		Example: `  topoplace agent --label rack=r1 --system-cpus 0,32 --system-memory 4Gi
  topoplace agent --kubelet-config /var/lib/kubelet/config.yaml
  topoplace agent --nri
  topoplace agent --once --node gpu-7 --hwloc-xml gpu-7.xml`,
		Args: cobra.NoArgs,
	}
	o, f := &agentFlags{}, cmd.Flags()
	cli.AddNodeFlag(a, cmd, &o.node)
	f.StringSliceVar(&o.labels, "label", nil, "a label of the node, as `KEY=VALUE`")
	f.StringSliceVar(&o.taints, "taint", nil, "a taint of the node, as `KEY[=VALUE]:EFFECT`")
	f.StringVar(&o.systemCPUs, "system-cpus", "", "`list` of CPUs to keep for the system, such as 0,32")
	f.StringVar(&o.systemMemory, "system-memory", "", "`quantity` of memory to keep for the system, such as 4Gi")
	f.BoolVar(&o.grantIsolated, "grant-isolated-cpus", false, "hand out the kernel's isolated CPUs too")
	f.Int32Var(&o.maxPods, "max-pods", 0, "the most members that the node takes (default: no limit)")
	o.sourceFlags = addSourceFlags(cmd)
	o.kubelet.add(f)
	o.nri.add(f)
	f.DurationVar(&o.interval, "interval", 10*time.Second, "the time between heartbeats")
	f.DurationVar(&o.discoverInterval, "discover-interval", time.Minute, "the time between readings of the hardware and the configuration files")
	f.DurationVar(&o.useWindow, "use-window", 5*time.Minute, "how long reserved CPU and memory must have stayed idle to be lent to reclaimable work")
	f.StringVar(&o.probeAddr, "probe-addr", "", "serve /healthz and /readyz on this `address` (default: none)")
	f.BoolVar(&o.once, "once", false, "report once and exit; the node then never goes stale")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.nri.on && !o.kubelet.given() {
			o.kubelet.files.File = filepath.Join(o.kubelet.root, "config.yaml")
		}
		if err := o.check(cmd); err != nil {
			return err
		}
		return o.run(cmd.Context(), a)
	}
	return cmd
}

func (o *agentFlags) check(cmd *cobra.Command) error {
	if min(o.interval, o.discoverInterval, o.useWindow) < 10*time.Millisecond || o.useWindow > 24*time.Hour {
		return cli.UsageErrorf("--interval, --discover-interval and --use-window must be at least 10ms, and --use-window at most 24h")
	}
	const byKubelet = "is for direct nodes; a kubelet's own configuration decides that"
	for _, rule := range []struct {
		applies bool
		flags   []string
		why     string
	}{
		{!o.kubelet.given(), []string{"kubelet-config-dir", "kubelet-root", "kubelet-version"}, "needs --kubelet-config or --kubeconfig"},
		{o.kubelet.given(), []string{"system-memory", "max-pods"}, byKubelet},
		{o.kubelet.given() && !o.nri.on, []string{"system-cpus", "grant-isolated-cpus"}, byKubelet},
		{!o.nri.on, []string{"nri-socket", "state-dir"}, "needs --nri"},
		{o.nri.on && o.once, []string{"once"}, "cannot be combined with --nri, which has to keep running"},
		{o.nri.on && o.kubelet.root == "off", []string{"kubelet-root"}, "cannot be off with --nri, which has to see the devices that the kubelet picks"},
	} {
		for _, name := range rule.flags {
			if rule.applies && cmd.Flags().Changed(name) {
				return cli.UsageErrorf("--%s %s", name, rule.why)
			}
		}
	}
	return cmp.Or(convert.Name("--node", o.node), o.kubelet.check())
}

func (o *agentFlags) run(ctx context.Context, a *cli.App) error {
	sources, errSources := o.sources()
	settings, errSettings := o.settings()
	connection, errClient := a.Client()
	if err := cmp.Or(errSources, errSettings, errClient); err != nil {
		return err
	}
	reporter := &agent.Agent{
		Client: connection, Node: o.node, Version: a.Version, BootID: job.Processes().BootID(),
		Interval: o.interval, DiscoverInterval: o.discoverInterval, Log: slog.New(slog.NewTextHandler(a.Stderr, nil)),
		Describe: func(ctx context.Context) (*fleet.Report, error) { return o.describe(ctx, sources, settings) },
	}
	switch {
	case o.once:
		return reportOnce(ctx, a, reporter)
	case o.kubelet.given() && o.kubelet.root != "off":
		kubelet, err := observe.New(o.kubelet.root)
		if err != nil {
			return cli.UsageErrorf("--kubelet-root: %w", err)
		}
		defer kubelet.Close()
		reporter.Observer, o.kubelet.running = kubelet, kubelet
	case sources.SMI != nil:
		reporter.GPUs = sources.SMI
	}
	if err := o.addEnforcers(ctx, reporter); err != nil {
		return err
	}
	if o.probeAddr != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.probeAddr)
		if err != nil {
			return cli.UsageErrorf("--probe-addr: %w", err)
		}
		probes := &http.Server{Handler: reporter.Probes.Handler(), ReadTimeout: 10 * time.Second}
		defer probes.Close()
		go func() { _ = probes.Serve(listener) }() // If it ends early, the probes fail, which is the right answer.
	}
	return reporter.Run(ctx)
}

func (o *agentFlags) addEnforcers(ctx context.Context, reporter *agent.Agent) error {
	// A file describes another machine than the one whose use could be read here.
	if o.HwlocXML == "" {
		reporter.Meter = &enforce.Meter{Root: o.Root, Window: o.useWindow}
	}
	if o.onThisMachine() {
		reporter.Caches = &resctrl.Groups{Dir: resctrl.Mount}
	}
	if !o.nri.on {
		return nil
	}
	// A kubelet that pins is the first thing to say, and nothing may be written on its node.
	if _, err := reporter.Describe(ctx); err != nil {
		return err
	}
	plugin, err := nri.New(o.nri.socket, o.nri.stateDir, cgroup.Dir(filepath.Join(o.Root, string(cgroup.Mount))), reporter.Log)
	if err != nil {
		return fmt.Errorf("--nri: %w", err)
	}
	reporter.Containers = plugin
	return nil
}

func (o *agentFlags) onThisMachine() bool { return o.Root == "/" && o.HwlocXML == "" && !o.once }

// settings returns the part of the report that the flags give.
func (o *agentFlags) settings() (fleet.Report, error) {
	labels, errLabels := cli.ParsePairs("--label", o.labels)
	taints, errTaints := convert.Taints(convert.Map(o.taints, cli.ParseTaint))
	cpus, errCPUs := convert.CPUSet("--system-cpus", o.systemCPUs)
	memory, errMemory := convert.Quantity(fleet.ResourceMemory, cmp.Or(o.systemMemory, "0"))
	report := fleet.Report{
		Labels: withHostname(labels, o.node), Taints: taints, MaxPods: int(o.maxPods),
		System: fleet.SystemReserve{CPUs: cpus, Memory: memory, GrantIsolated: o.grantIsolated},
	}
	return report, cmp.Or(errLabels, convert.Labels("--label", labels), fleet.Under("--taint", errTaints), errCPUs,
		fleet.Under("--system-memory", errMemory), convert.NotNegative("--max-pods", report.MaxPods))
}

// withHostname adds the label that a kubelet would, which manifests rely on to keep pods on separate nodes.
func withHostname(labels map[string]string, node string) map[string]string {
	all := map[string]string{corev1.LabelHostname: node}
	if convert.Labels("", all) != nil {
		return labels // Not every node name is a valid label value.
	}
	maps.Copy(all, labels)
	return all
}

func (o *agentFlags) describe(ctx context.Context, sources discover.Sources, report fleet.Report) (*fleet.Report, error) {
	found, err := discover.Read(ctx, sources)
	if err != nil {
		return nil, cli.UsageErrorf("%w", err)
	}
	report.Machine, report.Warnings = found.Machine, found.Warnings
	if found.NVLinkDomain != "" {
		labels := map[string]string{discover.NVLinkDomainLabel: found.NVLinkDomain}
		maps.Copy(labels, report.Labels)
		report.Labels = labels
	}
	if hardware := found.Machine.Hardware; hardware.CacheControl != nil && o.onThisMachine() && (o.nri.on || !o.kubelet.given()) && !resctrl.Writable(resctrl.Mount) {
		hardware.CacheControl = nil
		report.Warnings = append(report.Warnings, "cache ways are not offered, since the agent may not write to "+resctrl.Mount)
		report.Machine, err = fleet.NewMachine(hardware)
	}
	if err != nil || !o.kubelet.given() {
		return &report, err
	}
	settings, warnings, err := o.kubelet.read(ctx, o.node)
	if err != nil {
		return nil, err
	}
	report.Kubelet, err = convert.Kubelet(settings)
	if err != nil {
		return nil, cli.UsageErrorf("the kubelet's settings: %w", err)
	}
	report.Warnings = append(report.Warnings, warnings...)
	if o.nri.on {
		return &report, asNRINode(&report, o.kubelet.root)
	}
	return &report, nil
}

// reportOnce gives no boot id, since the description may be of another machine, and will outlive this boot.
func reportOnce(ctx context.Context, a *cli.App, reporter *agent.Agent) error {
	report, err := reporter.Describe(ctx)
	if err != nil {
		return err
	}
	a.Warn(report.Warnings...)
	reply, err := reporter.Client.ReportNode(ctx, convert.ReportProto(reporter.Node, report))
	if err != nil {
		return err
	}
	a.Warn(reply.GetWarnings()...)
	outcome := "unchanged"
	if reply.GetChanged() {
		outcome = "reported"
	}
	a.Printf("node/%s %s\n", output.Printable(reporter.Node), outcome)
	return nil
}
