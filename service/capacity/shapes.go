package capacity

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// IsGPU reports whether a resource is some vendor's whole GPU.
func IsGPU(resource string) bool { return path.Base(resource) == "gpu" }

// CompareResources orders resources as people size work by them: GPUs, CPUs,
// memory, other devices, and then the rest.
func CompareResources(a, b string) int {
	rank := func(resource string) int {
		return slices.Index([]bool{IsGPU(resource), resource == fleet.ResourceCPU, resource == fleet.ResourceMemory, fleet.IsExtended(resource), true}, true)
	}
	return cmp.Or(rank(a)-rank(b), strings.Compare(a, b))
}

// SortedAmounts returns amounts in the order of CompareResources.
func SortedAmounts(r fleet.Resources) []fleet.Amount {
	return slices.SortedFunc(slices.Values(r), func(a, b fleet.Amount) int { return CompareResources(a.Resource, b.Resource) })
}

// commonPerClass is how many shapes with devices, and how many without, count as common.
const commonPerClass = 5

// CommonShapes returns the commonest kinds of member in a mix, those sized by a
// device first. Of kinds with the same amounts, alignment and node rules it keeps one.
func CommonShapes(mix fleet.Mix) fleet.Mix {
	var withDevices, without fleet.Mix
	for _, d := range mix {
		g := d.Example()
		if len(g.Shape.Peak) == 0 {
			continue
		}
		class := &without
		if len(g.Shape.Claims) > 0 || fleet.IsExtended(SortedAmounts(g.Shape.Peak)[0].Resource) {
			class = &withDevices
		}
		if len(*class) < commonPerClass && !slices.ContainsFunc(*class, func(other fleet.Demand) bool { return alike(g, other.Example()) }) {
			*class = append(*class, d)
		}
	}
	return slices.Concat(withDevices, without)
}

func alike(a, b *fleet.Group) bool {
	selection := func(g *fleet.Group) string {
		return (&fleet.NodeRules{Selector: g.NodeRules.Selector, Required: g.NodeRules.Required}).Key()
	}
	sameAlignment := a.Shape.Alignment == b.Shape.Alignment || !a.Shape.Alignment.Strict() && !b.Shape.Alignment.Strict()
	return slices.Equal(a.Shape.Asks(), b.Shape.Asks()) && sameAlignment && selection(a) == selection(b)
}

// ShapeSlots is the count for one member of a common kind, without the rules
// that tie it to other members or to one named node.
type ShapeSlots struct {
	fleet.Demand
	Slots
	Exact bool
}

// CommonSlots counts the slots of each of a snapshot's CommonShapes.
func (a *Analyzer) CommonSlots(snap *place.Snapshot) []ShapeSlots {
	shared, _, _ := a.running.Do(fmt.Sprintf("slots %p", snap), func() (any, error) {
		var all []ShapeSlots
		for _, d := range CommonShapes(snap.Mix) {
			g := fleet.Group{Count: 1, Shape: d.Example().Shape, NodeRules: d.Example().NodeRules}
			g.NodeRules.NodeName = ""
			w := &fleet.Workload{Namespace: fleet.DefaultNamespace, Groups: []fleet.Group{g}}
			// Several callers share the result, so none of them may cancel it. It then cannot fail.
			count, _ := a.Slots(context.Background(), snap, Query{Workload: w})
			all = append(all, ShapeSlots{d, count.Slots, count.Exact})
		}
		return all, nil
	})
	return shared.([]ShapeSlots)
}
