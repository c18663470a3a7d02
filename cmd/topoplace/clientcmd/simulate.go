package clientcmd

import (
	"cmp"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/simulate"
)

// maxTraceBytes is some millions of pods.
const maxTraceBytes = 512 << 20

type simulateFlags struct {
	podFile, nodeFile, chartFile string
	podCount, nodeCount, seeds   int
	sockets, loadPercent         int
	topologyPolicy               string
	departures                   bool
	policies                     []string
	jobs                         jobFlags
	live                         liveFlags
}

// Simulate returns the command "topoplace simulate".
func Simulate(a *cli.App) *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:   "simulate",
		Short: "Replay a trace through the solver and compare policies",
		Long: `Replay a trace on a fleet through the real solver, and compare policies. Without --live it needs no server.

Pods and nodes are generated unless read from files in the columns of Alibaba's
2023 GPU trace. Without --departures the pods are shuffled, none leaves, and they
arrive until they ask for --load of the fleet's GPUs. A pod that does not start is dropped.

With --jobs, a file in the columns of the Philly trace, jobs wait instead, and the
line is compared with plain retrying. A job larger than a socket takes whole nodes in one rack.

With --live the fleet is the server's, and so is the trace unless a file is given: every
reservation that it has kept arrives again, and waits. --add and --without change that fleet.`,
		Example: `  topoplace simulate --departures --topology-policy single-numa-node
  topoplace simulate --pods pods.csv --nodes nodes.csv --seeds 10 --chart allocation.svg
  topoplace simulate --jobs philly.csv --node-count 80 --teams
  topoplace simulate --live --since 7d --add 20:gpu-7`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, a) },
	}
	flags := cmd.Flags()
	policyNames := convert.Map(simulate.Policies, func(p simulate.Policy) string { return string(p) })
	flags.StringVar(&f.podFile, "pods", "", "CSV `file` with cpu_milli, memory_mib, num_gpu and gpu_milli")
	flags.StringVar(&f.nodeFile, "nodes", "", "CSV `file` with sn, cpu_milli, memory_mib and gpu")
	flags.IntVar(&f.podCount, "pod-count", 20000, "pods to generate")
	flags.IntVar(&f.nodeCount, "node-count", 100, "8-GPU nodes to generate")
	flags.IntVar(&f.sockets, "sockets", 0, "sockets in each node (default 2 if generated, and 1 from a file)")
	flags.StringVar(&f.topologyPolicy, "topology-policy", "", "run a kubelet with this Topology Manager `policy` on every node")
	flags.BoolVar(&f.departures, "departures", false, "replay in order of creation_time, with pods leaving at deletion_time")
	flags.IntVar(&f.loadPercent, "load", 0, "GPUs asked for, in `percent` of the fleet's (default 130, or 95 with --departures)")
	flags.IntVar(&f.seeds, "seeds", 1, "runs to average")
	flags.StringSliceVar(&f.policies, "policies", policyNames, "policies to compare")
	flags.StringVar(&f.chartFile, "chart", "", "write an SVG chart to this `file`")
	f.jobs.add(cmd)
	f.live.add(cmd)
	cli.CompleteFlag(cmd, "policies", policyNames...)
	cli.CompleteFlag(cmd, "topology-policy", fleet.TopologyNone, fleet.TopologyBestEffort, fleet.TopologyRestricted, fleet.TopologySingleNUMANode)
	return cmd
}

func (f *simulateFlags) run(cmd *cobra.Command, a *cli.App) error {
	if err := cmp.Or(f.checkCombination(cmd), f.check(), f.jobs.check()); err != nil {
		return err
	}
	asIs, changed, err := f.live.fleets(cmd.Context(), a)
	switch {
	case err != nil:
		return err
	case f.jobs.file != "":
		return f.runJobs(cmd.Context(), a, changed)
	case f.live.given && f.podFile == "":
		return f.runHistory(cmd.Context(), a, asIs, changed)
	}
	scenario, err := f.scenario(a)
	if err != nil {
		return err
	}
	scenario.Fleet = changed
	policies := convert.Map(f.policies, func(name string) simulate.Policy { return simulate.Policy(name) })
	progress := output.NewProgress(a.Stderr)
	results, err := scenario.Run(cmd.Context(), policies, f.seeds, func(done float64) {
		progress.Show("Simulated %.0f%%", 100*done)
	})
	progress.Clear()
	if err != nil {
		if cmd.Context().Err() != nil {
			return err
		}
		return cli.UsageErrorf("%w", err)
	}
	a.PrintSimulation(scenario, results, f.seeds)
	if f.chartFile == "" {
		return nil
	}
	return os.WriteFile(f.chartFile, []byte(scenario.Chart(results)), 0o644)
}

// checkCombination refuses a flag that the chosen kind of replay would ignore.
func (f *simulateFlags) checkCombination(cmd *cobra.Command) error {
	jobs, live := f.jobs.file != "", f.live.given
	history := live && !jobs && f.podFile == ""
	for _, rule := range []struct {
		broken bool
		flags  []string
		why    string
	}{
		{jobs, []string{"pods", "nodes", "pod-count", "topology-policy", "departures", "load", "seeds", "policies"}, "does not go with --jobs"},
		{!jobs, []string{"rack-size", "limit-factors"}, "needs --jobs"},
		{!jobs && !history, []string{"teams"}, "needs --jobs, or --live without --pods"},
		{live, []string{"nodes", "node-count", "pod-count", "sockets", "rack-size", "topology-policy"}, "does not go with --live"},
		{history, []string{"departures", "load", "seeds", "policies"}, "needs --pods where --live is given"},
		{!history, []string{"since"}, "needs --live, without --pods or --jobs"},
		{!live, []string{"add", "without", "kubelet-config", "kubelet-config-dir", "kubelet-version"}, "needs --live"},
	} {
		if at := slices.IndexFunc(rule.flags, cmd.Flags().Changed); rule.broken && at >= 0 {
			return cli.UsageErrorf("--%s %s", rule.flags[at], rule.why)
		}
	}
	return nil
}

func (f *simulateFlags) check() error {
	for _, flag := range []struct {
		name               string
		value, least, most int
	}{
		{"pod-count", f.podCount, 2, 10_000_000}, {"node-count", f.nodeCount, 1, 100_000}, {"seeds", f.seeds, 1, 1000},
		{"sockets", f.sockets, 0, fleet.MaxNUMANodes}, {"load", f.loadPercent, 0, 1000}, {"policies", len(f.policies), 1, 16},
	} {
		if flag.value < flag.least || flag.value > flag.most {
			return cli.UsageErrorf("--%s: %d is outside %d to %d", flag.name, flag.value, flag.least, flag.most)
		}
	}
	if f.departures && f.podFile != "" && f.loadPercent != 0 {
		return cli.UsageErrorf("--load does not apply to a file replayed with --departures, whose own times set the load")
	}
	return nil
}

func (f *simulateFlags) scenario(a *cli.App) (*simulate.Scenario, error) {
	s := &simulate.Scenario{Sockets: f.sockets, TopologyPolicy: f.topologyPolicy, Departures: f.departures, Arrived: 1.3}
	if f.departures {
		s.Arrived = 0.95
	}
	if f.loadPercent > 0 {
		s.Arrived = float64(f.loadPercent) / 100
	}
	var err error
	if f.nodeFile == "" {
		s.Nodes = simulate.GenerateNodes(f.nodeCount)
		if s.Sockets == 0 {
			s.Sockets = 2
		}
	} else {
		s.Nodes, err = readTraceFile(a, f.nodeFile, simulate.ReadNodes)
	}
	if err != nil {
		return nil, err
	}
	if f.podFile == "" {
		s.Pods = func(seed int) []simulate.Pod { return simulate.GeneratePods(f.podCount, s.Nodes, s.Arrived, seed) }
		return s, nil
	}
	pods, err := readTraceFile(a, f.podFile, simulate.ReadPods)
	s.Pods = func(int) []simulate.Pod { return pods }
	return s, err
}

func readTraceFile[T any](a *cli.App, path string, read func([]byte) ([]T, error)) ([]T, error) {
	text, err := a.ReadFile(path, maxTraceBytes)
	if err != nil {
		return nil, err
	}
	rows, err := read(text)
	if err != nil {
		return nil, cli.UsageErrorf("%s: %w", cli.FileLabel(path), err)
	}
	return rows, nil
}
