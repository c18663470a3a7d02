package convert

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
)

// isDriver reports whether a name could be a DRA driver's, such as gpu.nvidia.com. A ResourceQuota's limits.cpu is not.
func isDriver(name string) bool {
	return strings.Contains(name, ".") && !strings.HasPrefix(name, "limits.") && len(validation.IsDNS1123Subdomain(name)) == 0
}

// normalizeClaims follows normalizeContainers.
func normalizeClaims(g *pb.Group) error {
	containers := set[string]{mainContainer: len(g.GetResources()) > 0}
	for _, c := range slices.Concat(g.GetInitContainers(), g.GetContainers()) {
		containers.add(c.GetName())
	}
	names, shared := set[string]{}, set[string]{}
	return checkEach("claims", g.GetClaims(), fleet.MaxClaims, func(c *pb.Claim) error {
		c.UsedBy = sortedSet(c.UsedBy)
		switch {
		case !names.add(c.GetName()):
			return fleet.Invalid("name", "%s is used twice", quoted(c.GetName()))
		case c.GetSharedName() != "" && !shared.add(c.GetSharedName()):
			return fleet.Invalid("sharedName", "%s is used twice", quoted(c.GetSharedName()))
		}
		for _, user := range c.GetUsedBy() {
			if container, _, _ := strings.Cut(user, "/"); !containers[container] {
				return fleet.Invalid("usedBy", "the member has no container %s", quoted(container))
			}
		}
		return dra.Normalize(c)
	})
}

// tieSharedClaims keeps the members of each shared claim on its node. They also prefer
// one host, which makes the solver start on a node that has room for them all.
func tieSharedClaims(w *fleet.Workload) *fleet.Workload {
	const hostname = "kubernetes.io/hostname"
	together := func(list []fleet.Within) []fleet.Within {
		if slices.ContainsFunc(list, func(within fleet.Within) bool { return within.TopologyKey == hostname }) {
			return list
		}
		return append(list, fleet.Within{TopologyKey: hostname})
	}
	groups := map[fleet.Key]int{}
	for i := range w.Groups {
		g := &w.Groups[i]
		for _, c := range g.Shape.Claims {
			if !c.IsShared() {
				continue
			}
			g.PodRules.SharedClaims = append(g.PodRules.SharedClaims, c.Shared)
			groups[c.Shared]++
			if g.Count > 1 {
				g.Within = together(g.Within)
			}
			if groups[c.Shared] == len(w.Groups) && len(w.Groups) > 1 {
				w.Within = together(w.Within)
			}
		}
	}
	return w
}

func claimProto(c fleet.ClaimAllocation) *pb.ClaimAllocation {
	return &pb.ClaimAllocation{Name: c.Name, SharedName: c.Shared.Name, Devices: Map(c.Devices, func(d fleet.ClaimedDevice) *pb.ClaimedDevice {
		return &pb.ClaimedDevice{Request: d.Request, Resource: d.Resource, Id: d.ID, ConsumedCapacity: d.Consumed, AdminAccess: d.Admin}
	})}
}

// PublishedProto lists the devices that ResourceSlices publish on a node.
func PublishedProto(n *fleet.NodeState) (list []*pb.PublishedDevice) {
	for i, supply := range n.Supply.Published {
		d := &n.DRA.Devices[i]
		out := &pb.PublishedDevice{Resource: d.Resource, Id: d.ID, Model: d.Model, Numa: int32s(n.PublishedNUMA(supply.Cells)),
			Free: fleet.FormatQuantity(d.Resource, n.Used.Claims.FreeMilli[i])}
		if len(supply.Same) > 0 {
			out.SameAs = n.Machine.Devices[supply.Same[0]].String()
		}
		list = append(list, out)
	}
	return list
}
