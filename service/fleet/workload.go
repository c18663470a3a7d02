package fleet

// DefaultNamespace is the namespace of a request that names none.
const DefaultNamespace = "default"

// Strategy chooses among nodes that a workload likes equally.
type Strategy string

// The strategies. An empty one is StrategyPack.
const (
	StrategyPack   Strategy = "pack"
	StrategySpread Strategy = "spread"
)

// The preemption policies, as Kubernetes spells them.
const (
	PreemptLowerPriority = "PreemptLowerPriority"
	PreemptNever         = "Never"
)

// Within keeps members in one domain: the nodes that share a label's value.
type Within struct {
	TopologyKey string
	Required    bool
}

// Slices cuts a group into runs of Size members that each stay in one domain. The last may be short.
type Slices struct {
	Size        int
	TopologyKey string
}

// Group is Count equal members.
type Group struct {
	Name  string
	Count int
	// MinCount is the fewest members to start with. Zero means Count.
	MinCount int
	// Labels are the members' own, which other workloads' rules select on.
	Labels    map[string]string
	Shape     *Shape
	NodeRules NodeRules
	PodRules  PodRules
	Within    []Within
	// Slices has a zero Size where the group is not cut.
	Slices Slices
	// Spares is how many members of each slice, or else of the group, only keep a place for a repair.
	Spares int
}

// Least returns the fewest members that the group accepts.
func (g *Group) Least() int {
	if g.MinCount > 0 {
		return min(g.MinCount, g.Count)
	}
	return g.Count
}

// Workload is a gang of groups, granted whole or not at all.
type Workload struct {
	Namespace string
	Groups    []Group
	Within    []Within
	Strategy  Strategy
	Priority  int32
	// NeverPreempts is set where the workload waits for room, however high its priority.
	NeverPreempts bool
	// Unmovable keeps the workload out of repacking plans.
	Unmovable bool
	// Encoded is the normalized request that this was compiled from, opaque here.
	Encoded string
	// Resized is set where the groups' counts are no longer those in Encoded.
	Resized bool
}

// Size returns the number of members asked for.
func (w *Workload) Size() int {
	n := 0
	for i := range w.Groups {
		n += w.Groups[i].Count
	}
	return n
}
