package server

import "github.com/topoplace/topoplace/service/fleet"

var (
	usedMetric     = describe("resource_used", "The most that ordinary work has used of late, on the nodes that are measured, in CPUs or bytes.", "resource")
	lendableMetric = describe("resource_lendable", "What reclaimable work may hold in all, in CPUs or bytes.", "resource")
	lentMetric     = describe("resource_lent", "What reclaimable work holds, in CPUs or bytes.", "resource")
	measuredMetric = describe("measured_nodes", "Nodes with a fresh measurement of their use.")
)

// lending sums over the fleet. The API has each socket, which would be too many series.
func (out gauges) lending(nodes []*fleet.NodeState) {
	var measured float64
	for _, n := range nodes {
		measured += oneIf(n.Measured != nil)
	}
	out.set(measuredMetric, measured)
	for _, resource := range fleet.LentResources {
		var used, lendable, lent float64
		for _, n := range nodes {
			lendable += float64(n.Lendable(resource))
			lent += float64(n.Lent(resource))
			if n.Measured != nil {
				used += float64(n.Measured.Total.InAll(resource))
			}
		}
		out.set(usedMetric, used/fleet.Unit(resource), resource)
		out.set(lendableMetric, lendable/fleet.Unit(resource), resource)
		out.set(lentMetric, lent/fleet.Unit(resource), resource)
	}
}
