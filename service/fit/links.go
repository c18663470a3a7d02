package fit

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// LinkedPairs counts the pairs among an allocation's devices of one resource that NVLink or XGMI joins.
func LinkedPairs(n *fleet.Node, a *fleet.Allocation, resource string) (pairs int) {
	if n.Machine == nil {
		return 0
	}
	devices := n.Machine.Granted(a.Devices, resource)
	for i, device := range devices {
		for _, other := range devices[:i] {
			if n.Machine.Linked(device, other) {
				pairs++
			}
		}
	}
	return pairs
}

// BreaksLink reports whether taking any one idle device of a resource would cost
// another idle one a link. It is false where all of them are linked alike.
func BreaksLink(n *fleet.NodeState, resource string) bool {
	if n.Machine == nil {
		return false
	}
	pool := n.Machine.PoolOf(resource)
	return pool.PartlyLinked && !slices.ContainsFunc(pool.Devices, func(device int) bool {
		return n.FreeDeviceMilli(device) == fleet.Whole && n.IdlePeers(device) == 0
	})
}
