package live

import (
	"context"
	"slices"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

// SyncNode records a node's devices and who holds them, and takes back the allocations whose
// places have been given up. It is due after the node or its bound pods have been recorded.
func (d *Devices) SyncNode(ctx context.Context, name string) error {
	d.takeBackAbandoned(ctx, name)
	n, err := d.node(ctx, name)
	if err != nil || n == nil || n.Cluster == nil {
		return err
	}
	inventory, err := d.describe(name).Inventory(n.Inventory())
	if err != nil {
		d.Logger.Warn("no claim is given the devices of a node that cannot be read", "node", name, "error", err)
	}
	if inventory == nil && n.DRA == nil {
		return nil
	}
	allocated := held(d.claimsOn(inventory), inventory)
	return d.ledger.Write(ctx, d.Caller, func(t *ledger.Txn) error {
		if t.Node(name) == nil {
			return nil
		}
		// A claim's aliases come from the node's devices, so those are recorded first.
		if t.Node(name).Inventory() != inventory {
			if _, err := t.SetDRALayer(name, inventory, dra.Unaccounted(allocated, t.MembersOn(name)), journal.CauseSynced); err != nil {
				return err
			}
		}
		for _, m := range slices.SortedFunc(slices.Values(t.MembersOn(name)), fleet.CompareMembers) {
			d.recordClaims(t, m, inventory)
		}
		_, err := t.SetDRALayer(name, inventory, dra.Unaccounted(allocated, t.MembersOn(name)), journal.CauseSynced)
		return err
	})
}

func (d *Devices) node(ctx context.Context, name string) (n *fleet.NodeState, err error) {
	err = d.ledger.Read(ctx, func(s *ledger.State) error {
		n = s.Node(name)
		return nil
	})
	return n, err
}

func (d *Devices) describe(node string) dra.Description {
	description, seen := dra.Description{Classes: dra.Classes{}}, map[string]bool{}
	for _, slice := range d.slicesBy(byNode, node) {
		// The slice may have gone since it was listed.
		if all := d.slicesBy(byPool, dra.PoolKey(slice)); len(all) > 0 && !seen[dra.PoolKey(slice)] {
			seen[dra.PoolKey(slice)], description.Pools = true, append(description.Pools, dra.PoolOn(node, all))
		}
	}
	if len(description.Pools) > 0 {
		for _, class := range d.classes.GetStore().List() {
			description.Classes.Add(class.(*resourceapi.DeviceClass))
		}
	}
	return description
}

// claimsOn returns the allocated claims that have devices of an inventory's pools.
func (d *Devices) claimsOn(inventory *fleet.Inventory) (claims []*resourceapi.ResourceClaim) {
	seen := map[fleet.Key]bool{}
	for _, pool := range dra.Describe(inventory).Pools {
		for _, claim := range d.claimsBy(byPool, pool.Driver+"/"+pool.Name) {
			if !seen[keyOf(claim)] {
				seen[keyOf(claim)], claims = true, append(claims, claim)
			}
		}
	}
	return claims
}

func keyOf(claim *resourceapi.ResourceClaim) fleet.Key {
	return fleet.Key{Namespace: claim.Namespace, Name: claim.Name}
}

func held(claims []*resourceapi.ResourceClaim, inventory *fleet.Inventory) (all []fleet.ClaimAllocation) {
	for _, claim := range claims {
		all = append(all, dra.Held(claim, inventory))
	}
	return all
}

// recordClaims gives a bound pod's member the devices that its claims have in fact, whoever chose them.
func (d *Devices) recordClaims(t *ledger.Txn, m *fleet.Member, inventory *fleet.Inventory) {
	if m.Pod == nil {
		return
	}
	pod := d.Pod(fleet.Key{Namespace: m.Owner.Namespace, Name: m.Pod.Name})
	if pod == nil || string(pod.UID) != m.Pod.UID || pod.Spec.NodeName != m.Node {
		return
	}
	claims := manifest.HeldClaims(pod, inventory, func(name string) *resourceapi.ResourceClaim { return d.claim(pod.Namespace, name) })
	// A pod's claims cannot be freed while it runs, so fewer than before means that the news of them is late.
	if len(claims) < len(m.Claims) || fleet.SameClaims(claims, m.Claims) {
		return
	}
	r, next := t.Reservation(m.Owner), new(*m)
	next.Claims = fit.ObservedClaims(t.Node(m.Node), m, claims)
	t.Save(r, r.WithMembers(next), journal.CauseSynced)
	t.MarkNodeDirty(m.Node)
}
