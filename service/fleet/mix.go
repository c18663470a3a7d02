package fleet

// Demand is one kind of member that the fleet has recently granted.
type Demand struct {
	// Workload.Groups[Group] is an example of the kind.
	Workload *Workload
	Group    int
	Count    int64
	// Weight is Count, raised where few of the fleet's devices suit the kind.
	// It is set when the mix is frozen.
	Weight int64
}

// Example returns a group of this kind.
func (d Demand) Example() *Group { return &d.Workload.Groups[d.Group] }

// Key is equal for demands of the same kind.
func (d Demand) Key() string {
	g := d.Example()
	return g.Shape.Key + g.NodeRules.Key()
}

// Mix is the recent demand that packing is judged by, commonest first. It is
// frozen for a while at a time, so that scores stay valid in between.
type Mix []Demand
