package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/simulate"
)

func init() { register(newSimulateCommand) }

// maxTraceBytes is some millions of pods.
const maxTraceBytes = 512 << 20

type simulateFlags struct {
	podFile, nodeFile, chartFile string
	podCount, nodeCount, seeds   int
	sockets, loadPercent         int
	topologyPolicy               string
	departures                   bool
	policies                     []string
}

func newSimulateCommand(a *app) *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:   "simulate",
		Short: "Replay a trace through the solver and compare policies",
		Long: `Replay a trace on a fleet through the real solver, and compare policies. It needs no server.

Pods and nodes are generated unless read from files in the columns of Alibaba's
2023 GPU trace. Without --departures the pods are shuffled, none leaves, and they
arrive until they ask for --load of the fleet's GPUs. A pod that does not start is dropped.`,
		Example: `  topoplace simulate --departures --topology-policy single-numa-node
  topoplace simulate --pods pods.csv --nodes nodes.csv --seeds 10 --chart allocation.svg`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd, a) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.podFile, "pods", "", "CSV `file` with cpu_milli, memory_mib, num_gpu and gpu_milli")
	flags.StringVar(&f.nodeFile, "nodes", "", "CSV `file` with sn, cpu_milli, memory_mib and gpu")
	flags.IntVar(&f.podCount, "pod-count", 20000, "pods to generate")
	flags.IntVar(&f.nodeCount, "node-count", 100, "8-GPU nodes to generate")
	flags.IntVar(&f.sockets, "sockets", 0, "sockets in each node (default 2 if generated, and 1 from a file)")
	flags.StringVar(&f.topologyPolicy, "topology-policy", "", "run a kubelet with this Topology Manager `policy` on every node")
	flags.BoolVar(&f.departures, "departures", false, "replay in order of creation_time, with pods leaving at deletion_time")
	flags.IntVar(&f.loadPercent, "load", 0, "GPUs asked for, in `percent` of the fleet's (default 130, or 95 with --departures)")
	flags.IntVar(&f.seeds, "seeds", 1, "runs to average")
	flags.StringSliceVar(&f.policies, "policies", policyNames(), "policies to compare")
	flags.StringVar(&f.chartFile, "chart", "", "write an SVG chart to this `file`")
	completeFlag(cmd, "policies", policyNames()...)
	completeFlag(cmd, "topology-policy", fleet.TopologyNone, fleet.TopologyBestEffort, fleet.TopologyRestricted, fleet.TopologySingleNUMANode)
	return cmd
}

func policyNames() []string {
	var names []string
	for _, policy := range simulate.Policies {
		names = append(names, string(policy))
	}
	return names
}

func (f *simulateFlags) run(cmd *cobra.Command, a *app) error {
	scenario, err := f.scenario(a)
	if err != nil {
		return err
	}
	var policies []simulate.Policy
	for _, name := range f.policies {
		policies = append(policies, simulate.Policy(name))
	}
	bar := progressBar{app: a, shown: -1}
	results, err := scenario.Run(cmd.Context(), policies, f.seeds, bar.set)
	bar.clear()
	if err != nil {
		if cmd.Context().Err() != nil {
			return err
		}
		return usageErrorf("%w", err)
	}
	printSimulation(a, scenario, results, f.seeds)
	if f.chartFile == "" {
		return nil
	}
	return os.WriteFile(f.chartFile, []byte(scenario.Chart(results)), 0o644)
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
			return usageErrorf("--%s: %d is outside %d to %d", flag.name, flag.value, flag.least, flag.most)
		}
	}
	if f.departures && f.podFile != "" && f.loadPercent != 0 {
		return usageErrorf("--load does not apply to a file replayed with --departures, whose own times set the load")
	}
	return nil
}

func (f *simulateFlags) scenario(a *app) (*simulate.Scenario, error) {
	if err := f.check(); err != nil {
		return nil, err
	}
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
	} else if s.Nodes, err = readTraceFile(a, f.nodeFile, simulate.ReadNodes); err != nil {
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

func readTraceFile[T any](a *app, path string, read func([]byte) ([]T, error)) ([]T, error) {
	text, err := a.readFile(path, maxTraceBytes)
	if err != nil {
		return nil, err
	}
	rows, err := read(text)
	if err != nil {
		return nil, usageErrorf("%s: %w", fileLabel(path), err)
	}
	return rows, nil
}

func printSimulation(a *app, s *simulate.Scenario, results []simulate.Result, seeds int) {
	when := fmt.Sprintf("with %.0f%% asked for", 100*s.Arrived)
	if s.Departures {
		when = "on average over time"
	}
	a.printf("%d nodes, %.0f pods, seeds 1 to %d. GPUs allocated %s:\n\n", len(s.Nodes), results[0].Offered, seeds, when)
	sizes := slices.Sorted(maps.Keys(results[0].OfferedByGPUs))
	headings := []string{"POLICY", "ALLOCATED", "RANGE", "STARTED", "REFUSED", "REJECTED"}
	for _, gpus := range sizes {
		headings = append(headings, fmt.Sprintf("%d-GPU", gpus))
	}
	t := newTable(append(headings, "LOST-EARLY")...)
	for _, r := range results {
		row := []string{string(r.Policy), fmt.Sprintf("%.2f%%", 100*r.Allocated), "",
			fmt.Sprintf("%.0f", r.Started), fmt.Sprintf("%.0f", r.Refused), fmt.Sprintf("%.0f", r.Rejected)}
		if seeds > 1 {
			row[2] = fmt.Sprintf("%.2f-%.2f", 100*r.Lowest, 100*r.Highest)
		}
		for _, gpus := range sizes {
			row = append(row, fmt.Sprintf("%.0f/%.0f", r.StartedByGPUs[gpus], r.OfferedByGPUs[gpus]))
		}
		if r.EarlyLarge == 0 {
			t.row(append(row, "")...)
		} else {
			t.row(append(row, fmt.Sprintf("%.2f%%", 100*r.EarlyLargeLost/r.EarlyLarge))...)
		}
	}
	t.dropEmpty("RANGE", "LOST-EARLY").write(a.stdout)
	a.printf("\nREFUSED found no node. REJECTED was sent to a node that would not admit it.\n")
	if len(sizes) > 0 {
		a.printf("N-GPU is started of offered. LOST-EARLY is multi-GPU pods that did not start before %.0f%% was asked for.\n", 100*simulate.EarlyShare)
	}
}

// progressBar draws on standard error, and only for a person.
type progressBar struct {
	app   *app
	shown int
}

func (b *progressBar) set(done float64) {
	const width = 40
	percent := int(100 * done)
	if percent == b.shown || !isTerminal(b.app.stderr) {
		return
	}
	b.shown = percent
	filled := percent * width / 100
	fmt.Fprintf(b.app.stderr, "\r[%s%s] %3d%%", strings.Repeat("#", filled), strings.Repeat(".", width-filled), percent)
}

func (b *progressBar) clear() {
	if b.shown >= 0 {
		fmt.Fprint(b.app.stderr, "\r\x1b[K")
	}
}
