package fleet

// PodTerm picks other members, and the label whose values are their domains.
// matchLabelKeys and mismatchLabelKeys are already merged into Selector.
type PodTerm struct {
	TopologyKey string
	Selector    Selector
	// A member counts if its namespace is listed or NamespaceSelector picks it.
	// Where the pod gave neither, Namespaces is the pod's own and
	// NamespaceSelector picks nothing.
	Namespaces        []string
	NamespaceSelector Selector
	// Weight is 1 to 100 for a preferred term, and zero for a required one.
	Weight int
}

// Spread is a topology spread constraint. matchLabelKeys is already merged into Selector.
type Spread struct {
	TopologyKey string
	Selector    Selector
	MaxSkew     int
	// MinDomains is zero where it was not given.
	MinDomains int
	// Required is DoNotSchedule; otherwise it is ScheduleAnyway.
	Required          bool
	HonorNodeAffinity bool
	HonorNodeTaints   bool
}

// PodRules are the rules that depend on where other members are.
type PodRules struct {
	Affinity, AntiAffinity                   []PodTerm
	PreferredAffinity, PreferredAntiAffinity []PodTerm
	Spread                                   []Spread
	// SharedClaims keep a member on the node where each of those claims is allocated, once it is.
	SharedClaims []Key
}

// HasTerms reports whether there is any affinity or anti-affinity term.
func (r *PodRules) HasTerms() bool {
	return len(r.Affinity)+len(r.AntiAffinity)+len(r.PreferredAffinity)+len(r.PreferredAntiAffinity) > 0
}

// IsEmpty reports whether there is no rule at all.
func (r *PodRules) IsEmpty() bool { return !r.HasTerms() && len(r.Spread)+len(r.SharedClaims) == 0 }
