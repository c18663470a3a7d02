package journal

import (
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/kube/dra"
)

func encodeDRA(layer *fleet.DRA) *stored.DRA {
	if layer == nil {
		return nil
	}
	return &stored.DRA{Inventory: layer.Encoded, Allocated: convert.Map(layer.Allocated, encodeClaim)}
}

func decodeDRA(in *stored.DRA) (*fleet.DRA, error) {
	if in == nil {
		return nil, nil
	}
	inventory, err := dra.Decode(in.GetInventory())
	if err != nil {
		return nil, damaged("%v", err)
	}
	return &fleet.DRA{Inventory: inventory, Allocated: convert.Map(in.GetAllocated(), decodeClaim)}, nil
}

func encodeClaim(c fleet.ClaimAllocation) *stored.Claim {
	return &stored.Claim{
		Name: c.Name, SharedNamespace: c.Shared.Namespace, SharedName: c.Shared.Name, Fallbacks: int32(c.Fallbacks), Joined: c.Joined,
		Devices: convert.Map(c.Devices, func(d fleet.ClaimedDevice) *stored.ClaimedDevice {
			return &stored.ClaimedDevice{
				Device: encodeGrant(fleet.DeviceGrant{DeviceRef: d.DeviceRef, Milli: d.Milli}), Request: d.Request, Consumed: d.Consumed, Admin: d.Admin, Aliases: d.Aliases,
			}
		}),
	}
}

func decodeClaim(in *stored.Claim) fleet.ClaimAllocation {
	return fleet.ClaimAllocation{
		Name: in.GetName(), Shared: fleet.Key{Namespace: in.GetSharedNamespace(), Name: in.GetSharedName()}, Fallbacks: int(in.GetFallbacks()), Joined: in.GetJoined(),
		Devices: convert.Map(in.GetDevices(), func(d *stored.ClaimedDevice) fleet.ClaimedDevice {
			return fleet.ClaimedDevice{
				DeviceRef: decodeDevice(d.GetDevice()), Milli: d.GetDevice().GetMilli(), Request: d.GetRequest(), Consumed: d.GetConsumed(), Admin: d.GetAdmin(), Aliases: d.GetAliases(),
			}
		}),
	}
}
