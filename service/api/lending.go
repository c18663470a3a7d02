package api

import (
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
)

// addLending adds what a node lends, and how its caches are divided.
func addLending(out *pb.Node, n *fleet.NodeState, use *capacity.NodeUse) {
	lending := use.Lending()
	part := func(l capacity.Lending) *pb.Lending {
		p := &pb.Lending{Reserved: lentProto(l.Reserved), Lendable: lentProto(l.Lendable), Lent: lentProto(l.Lent)}
		if lending.Measured {
			p.Used = lentProto(l.Used)
		}
		return p
	}
	out.Lending = part(lending.Lending)
	out.Lending.Sockets = convert.Map(lending.Sockets, func(l capacity.Lending) *pb.Lending {
		p := part(l)
		p.Socket = count(l.Socket)
		return p
	})
	out.Caches = convert.CachesProto(n)
	if n.Steerable {
		out.ReclaimableBandwidthPercent = int32(n.Machine.CacheControl.ReclaimableBandwidthPercent())
	}
}

// lentProto spells CPU and memory, and keeps zeros.
func lentProto(r fleet.Resources) map[string]string {
	quantities := map[string]string{}
	for _, resource := range fleet.LentResources {
		quantities[resource] = fleet.FormatQuantity(resource, r.Get(resource))
	}
	return quantities
}
