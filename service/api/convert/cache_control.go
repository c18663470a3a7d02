package convert

import (
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

func checkL3Cache(c *pb.L3Cache) error {
	return fleet.Under("ioWays", errorOf(fleet.ParseWayMask(c.GetIoWays())))
}

func cacheControlOf(c *pb.CacheControl) *fleet.CacheControl {
	if c == nil {
		return nil
	}
	return &fleet.CacheControl{
		Classes: int(c.GetClasses()), MinBandwidthPercent: int(c.GetMinBandwidthPercent()), BandwidthStepPercent: int(c.GetBandwidthStepPercent()),
		Caches: Map(c.GetCaches(), func(l3 *pb.L3Cache) fleet.L3Cache {
			return fleet.L3Cache{
				L3: int(l3.GetL3()), Domain: int(l3.GetDomain()), Ways: int(l3.GetWays()), MinWays: int(l3.GetMinWays()),
				IOWays: valueOf(fleet.ParseWayMask(l3.GetIoWays())),
			}
		}),
	}
}

func cacheControlProto(c *fleet.CacheControl) *pb.CacheControl {
	if c == nil {
		return nil
	}
	return &pb.CacheControl{
		Classes: int32(c.Classes), MinBandwidthPercent: int32(c.MinBandwidthPercent), BandwidthStepPercent: int32(c.BandwidthStepPercent),
		Caches: Map(c.Caches, func(l3 fleet.L3Cache) *pb.L3Cache {
			return &pb.L3Cache{L3: new(int32(l3.L3)), Domain: new(int32(l3.Domain)), Ways: int32(l3.Ways), MinWays: int32(l3.MinWays), IoWays: l3.IOWays.String()}
		}),
	}
}

func cacheGrantProto(g fleet.CacheGrant) *pb.CacheGrant {
	return &pb.CacheGrant{L3: new(int32(g.L3)), Ways: g.Ways.String()}
}

// CachesProto says how a node's cache ways are divided. It is nil where the node grants none.
func CachesProto(n *fleet.NodeState) []*pb.CacheStatus {
	if !n.GrantsWays() {
		return nil
	}
	return Map(n.Machine.CacheControl.Caches, func(c fleet.L3Cache) *pb.CacheStatus {
		held := n.HeldWays(c.L3)
		return &pb.CacheStatus{
			L3: new(int32(c.L3)), HeldWays: held.String(), FreeWays: n.FreeWays(c.L3).String(),
			SharedWays: c.SharedWays(held).String(), ReclaimableWays: c.ReclaimableWays().String(),
		}
	})
}

func checkCacheWays(g *pb.Group) error {
	switch ways := g.GetCacheWays(); {
	case ways < 0 || ways > fleet.MaxCacheWays:
		return fleet.Invalid("cacheWays", "%d is outside 0 to %d", ways, fleet.MaxCacheWays)
	case ways > 0 && shapeOf("", g, false).ExclusiveCPUs == 0:
		return fleet.Invalid("cacheWays", "needs CPUs of its own, which decide the cache; set requests equal to limits and ask for whole CPUs")
	}
	return nil
}
