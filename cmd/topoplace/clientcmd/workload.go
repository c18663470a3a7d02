package clientcmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// workloadFlags describe a workload: by its resources, by a file, or by a file
// with flags laid over it.
type workloadFlags struct {
	flags *pflag.FlagSet

	file                              string
	cpu, memory, gpu, gpuResource     string
	resources                         []string
	count, minCount, spares, priority int32
	alignment, strategy               string
	wholeCores, wholeL3, unmovable    bool
	reclaimable                       bool
	cacheWays                         int32
	cpuKind, memoryKind               string
	linked, deviceMemory              []string
	within, pairs, deviceFilters      []string
	slices, selector                  string
	tolerations, labels               []string

	// implied are quantities that other flags amount to. Any that is given wins.
	implied map[string]string
}

// workloadInput is a workload with what its file says about it.
type workloadInput struct {
	// Name is empty unless a manifest gives one. Namespace is never empty.
	Name, Namespace string
	Workload        *pb.Workload
	TimeLimit       time.Duration
	// Warnings have already been printed.
	Warnings []string
}

// addWorkloadFlags gives a command the flags that describe a workload.
func addWorkloadFlags(cmd *cobra.Command) *workloadFlags {
	f := pflag.NewFlagSet("workload", pflag.ContinueOnError)
	f.SortFlags = false
	w := &workloadFlags{flags: f}
	f.StringVarP(&w.file, "filename", "f", "", "Kubernetes manifest or topoplace workload `file`; - is standard input")
	f.StringVar(&w.cpu, "cpu", "", "CPUs for each member, as a `quantity`: whole ones are exclusive, 500m is shared")
	f.StringVar(&w.memory, "memory", "", "memory for each member, as a `quantity` such as 32Gi")
	f.StringVar(&w.gpu, "gpu", "", "GPUs for each member, as a `quantity`: 2, or 500m for a share of one")
	f.StringVar(&w.gpuResource, "gpu-resource", "nvidia.com/gpu", "the `resource` that --gpu and the word gpu stand for")
	f.StringSliceVar(&w.resources, "resource", nil, "any other `resource` for each member: NAME=QUANTITY")
	f.Int32Var(&w.count, "count", 1, "the `number` of members in the gang")
	f.Int32Var(&w.minCount, "min-count", 0, "the smallest `number` of members to start with (default: all)")
	f.Int32Var(&w.spares, "spares", 0, "hold this `number` of further places for repairs; with --slices, in each slice's domain")
	f.StringVar(&w.alignment, "alignment", "", "none, best-effort (the default), restricted, single-socket or single-numa-node")
	f.BoolVar(&w.wholeCores, "whole-cores", false, "share no physical core with another workload")
	f.BoolVar(&w.wholeL3, "whole-l3", false, "share no L3 cache with another workload")
	f.Int32Var(&w.cacheWays, "cache-ways", 0, "the `number` of L3 cache ways to hold; the node needs resctrl")
	f.StringVar(&w.cpuKind, "cpu-kind", "", "the `kind` of the exclusive CPUs: performance, efficiency or isolated")
	f.StringVar(&w.memoryKind, "memory-kind", "", "the `kind` of memory: dram or expansion (default: DRAM first)")
	f.StringSliceVar(&w.linked, "linked-devices", nil, "a `resource`, such as gpu, whose devices must be joined by NVLink or XGMI")
	f.StringSliceVar(&w.deviceMemory, "device-memory", nil, "a share of one device, by the `quantity` of its memory: [RESOURCE=]20Gi, by default of a GPU")
	f.StringSliceVar(&w.within, "within", nil, "keep the members in one domain of this node label `key`; KEY:preferred if possible")
	f.StringVar(&w.slices, "slices", "", "a `rule` that keeps every SIZE members in one domain: SIZE:KEY")
	f.StringArrayVar(&w.pairs, "pair", nil, "a `rule` that gives devices partners: RESOURCE=PARTNER[:CLOSENESS][:preferred]")
	f.StringArrayVar(&w.deviceFilters, "device-selector", nil, "a `rule` that devices must meet: RESOURCE:KEY=VALUE, or with !=, > or <")
	f.StringVarP(&w.selector, "selector", "l", "", "use only nodes that match this label `selector`")
	f.StringSliceVar(&w.tolerations, "tolerate", nil, "ignore a `taint`: KEY[=VALUE][:EFFECT]")
	f.StringSliceVar(&w.labels, "label", nil, "a `label` of the members: KEY=VALUE")
	f.StringVar(&w.strategy, "strategy", "", "pack (the default) or spread")
	f.Int32Var(&w.priority, "priority", 0, "only reservations of a lower `priority` can be preempted for this one")
	f.BoolVar(&w.unmovable, "unmovable", false, "keep the workload out of repacking plans")
	f.BoolVar(&w.reclaimable, "reclaimable", false, "borrow idle shared CPU and memory, and be evicted when the node needs them back")
	cmd.Flags().AddFlagSet(f)
	cmd.Flags().SortFlags = false
	cli.CompleteFlag(cmd, "alignment", "none", "best-effort", "restricted", "single-socket", "single-numa-node")
	cli.CompleteFlag(cmd, "cpu-kind", "performance", "efficiency", "isolated")
	cli.CompleteFlag(cmd, "memory-kind", "dram", "expansion")
	cli.CompleteFlag(cmd, "strategy", "pack", "spread")
	return w
}

// given reports whether any of the flags was used, for commands whose workload is optional.
func (w *workloadFlags) given() bool {
	given := false
	w.flags.VisitAll(func(f *pflag.Flag) { given = given || f.Changed })
	return given
}

// read builds the workload, and prints the warnings that its file gives rise to.
func (w *workloadFlags) read(a *cli.App) (workloadInput, error) {
	resources, err := w.quantities()
	if err != nil {
		return workloadInput{}, err
	}
	in := workloadInput{Workload: &pb.Workload{Groups: []*pb.Group{{Resources: resources}}}}
	switch {
	case w.file == "" && len(resources)+len(w.deviceMemory) == 0:
		return in, cli.UsageErrorf("describe the workload with --cpu, --memory, --gpu or --resource, or give a manifest with -f")
	case w.file != "" && len(resources) > 0:
		return in, cli.UsageErrorf("-f cannot be combined with --cpu, --memory, --gpu or --resource")
	case w.file != "":
		in, err = readWorkloadFile(a, w.file)
		if err != nil {
			return in, err
		}
	}
	if bytes, err := convert.Quantity(fleet.ResourceMemory, w.memory); err == nil && bytes > 0 && bytes < 1<<20 {
		a.Warn(fmt.Sprintf("--memory %s is %s; mebibytes are Mi and gibibytes are Gi", w.memory, output.Counted(bytes, "byte")))
	}
	in.Namespace = cmp.Or(a.GivenNamespace, in.Namespace, "default")
	return in, w.applyRules(in.Workload)
}

func (w *workloadFlags) quantities() (map[string]string, error) {
	resources, err := cli.ParsePairs("--resource", w.resources)
	if err != nil {
		return nil, err
	}
	for resource, quantity := range map[string]string{"cpu": w.cpu, "memory": w.memory, w.gpuResource: w.gpu} {
		if quantity == "" {
			continue
		}
		if _, twice := resources[resource]; twice {
			return nil, cli.UsageErrorf("%s is given twice", resource)
		}
		resources[resource] = quantity
	}
	if w.file == "" {
		for resource, quantity := range w.implied {
			resources[resource] = cmp.Or(resources[resource], quantity)
		}
	}
	return resources, nil
}

// resourceName expands the word gpu.
func (w *workloadFlags) resourceName(word string) string {
	if word == "gpu" {
		return w.gpuResource
	}
	return word
}

func (w *workloadFlags) applyRules(workload *pb.Workload) error {
	workload.Strategy = cmp.Or(w.strategy, workload.Strategy)
	workload.Unmovable = workload.Unmovable || w.unmovable
	workload.Reclaimable = workload.Reclaimable || w.reclaimable
	if w.flags.Changed("priority") {
		workload.Priority = w.priority
	}
	within, err := parseEach(w.within, parseWithin)
	if err != nil {
		return err
	}
	workload.Within = append(workload.Within, within...)
	for _, name := range []string{"count", "min-count", "spares"} {
		if w.flags.Changed(name) && len(workload.Groups) > 1 {
			return cli.UsageErrorf("--%s needs a workload of one group, and this one has %d", name, len(workload.Groups))
		}
	}
	for _, group := range workload.Groups {
		w.applyShape(group)
		if err := w.applyNodeRules(group); err != nil {
			return err
		}
		if err := w.applyDeviceRules(group); err != nil {
			return err
		}
	}
	return nil
}

func (w *workloadFlags) applyShape(group *pb.Group) {
	if w.flags.Changed("count") {
		group.Count = new(w.count)
	}
	if w.flags.Changed("min-count") {
		group.MinCount = new(w.minCount)
	}
	if w.flags.Changed("spares") {
		group.Spares = w.spares
	}
	group.Alignment = cmp.Or(w.alignment, group.Alignment)
	group.WholeCores = group.WholeCores || w.wholeCores
	group.WholeL3 = group.WholeL3 || w.wholeL3
	group.CacheWays = cmp.Or(w.cacheWays, group.CacheWays)
	group.CpuKind = cmp.Or(w.cpuKind, group.CpuKind)
	group.MemoryKind = cmp.Or(w.memoryKind, group.MemoryKind)
	for _, resource := range w.linked {
		group.LinkedDevices = append(group.LinkedDevices, w.resourceName(resource))
	}
	for _, text := range w.deviceMemory {
		resource, quantity, named := strings.Cut(text, "=")
		if !named {
			resource, quantity = w.gpuResource, text
		}
		if group.DeviceMemory == nil {
			group.DeviceMemory = map[string]string{}
		}
		group.DeviceMemory[w.resourceName(resource)] = quantity
	}
}

func (w *workloadFlags) applyNodeRules(group *pb.Group) error {
	labels, err := cli.ParsePairs("--label", w.labels)
	if err != nil {
		return err
	}
	if group.Labels == nil {
		group.Labels = map[string]string{}
	}
	maps.Copy(group.Labels, labels)
	for _, text := range w.tolerations {
		group.Tolerations = append(group.Tolerations, parseToleration(text))
	}
	if w.slices != "" {
		group.Slices, err = parseSlices(w.slices)
		if err != nil {
			return err
		}
	}
	requirements, err := parseNodeSelector(w.selector)
	if len(requirements) > 0 {
		requireOfNodes(group, requirements)
	}
	return err
}

// requireOfNodes adds conditions to each of the group's alternatives, so that they hold whichever is taken.
func requireOfNodes(group *pb.Group, requirements []*pb.Requirement) {
	group.Affinity = cmp.Or(group.Affinity, &pb.Affinity{})
	affinity := cmp.Or(group.Affinity.NodeAffinity, &pb.NodeAffinity{})
	group.Affinity.NodeAffinity = affinity
	if affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &pb.NodeSelector{
			NodeSelectorTerms: []*pb.NodeSelectorTerm{{MatchExpressions: requirements}},
		}
		return
	}
	for _, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
		// An empty term matches no node, and must stay that way.
		if len(term.MatchExpressions)+len(term.MatchFields) > 0 {
			term.MatchExpressions = slices.Concat(term.MatchExpressions, requirements)
		}
	}
}

func (w *workloadFlags) applyDeviceRules(group *pb.Group) error {
	pairings, err := parseEach(w.pairs, parsePairing)
	if err != nil {
		return err
	}
	for _, pairing := range pairings {
		pairing.Resource, pairing.With = w.resourceName(pairing.Resource), w.resourceName(pairing.With)
	}
	selectors, err := parseEach(w.deviceFilters, parseDeviceSelector)
	if err != nil {
		return err
	}
	for _, selector := range selectors {
		selector.Resource = w.resourceName(selector.Resource)
		// A resource has one selector, whose conditions all hold.
		if i := slices.IndexFunc(group.DeviceSelectors, func(s *pb.DeviceSelector) bool { return s.Resource == selector.Resource }); i >= 0 {
			group.DeviceSelectors[i].MatchExpressions = append(group.DeviceSelectors[i].MatchExpressions, selector.MatchExpressions...)
		} else {
			group.DeviceSelectors = append(group.DeviceSelectors, selector)
		}
	}
	group.DevicePairings = append(group.DevicePairings, pairings...)
	return nil
}

// readWorkloadFile parses on the client, so that flags can be laid over the
// result and a chart's Secrets never leave the machine.
func readWorkloadFile(a *cli.App, path string) (workloadInput, error) {
	text, err := a.ReadFile(path, manifest.MaxBytes)
	if err != nil {
		return workloadInput{}, err
	}
	parsed, err := manifest.WorkloadFile(text)
	if err != nil {
		return workloadInput{}, cli.UsageErrorf("%s: %s", cli.FileLabel(path), output.Printable(err.Error()))
	}
	a.Warn(parsed.Warnings...)
	return workloadInput(*parsed), nil
}
