package fleet

import (
	"maps"
	"reflect"
	"slices"
)

// WithCounts returns the workload with new sizes for some groups, given by name. That is w itself if none differs.
func (w *Workload) WithCounts(counts map[string]int) (*Workload, error) {
	resized := *w
	resized.Groups = slices.Clone(w.Groups)
	changed := false
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		at := slices.IndexFunc(w.Groups, func(g Group) bool { return g.Name == name })
		if at < 0 {
			return nil, Invalid("", "the workload has no group %.64q", name)
		}
		g, count := &resized.Groups[at], counts[name]
		if count < 0 {
			return nil, Invalid(name, "must not be negative")
		}
		changed = changed || g.Count != count
		g.Count = count
		if g.MinCount >= count {
			g.MinCount = 0
		}
	}
	if !changed {
		return w, nil
	}
	resized.Resized = true
	return &resized, CheckLimit("", resized.Size(), MaxMembers)
}

// Equal reports whether two workloads ask for the same.
func (w *Workload) Equal(other *Workload) bool {
	if w == other || !w.Resized && !other.Resized {
		return w.Namespace == other.Namespace && w.Encoded == other.Encoded
	}
	a, b := *w, *other
	a.Encoded, a.Resized = b.Encoded, b.Resized
	return reflect.DeepEqual(a, b)
}
