package importer

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/ledger"
)

// dumpedDevices is a dump's DRA objects so far. A pool's slices and a pod's claims can be in different chunks.
type dumpedDevices struct {
	classes dra.Classes
	slices  map[string]*resourceapi.ResourceSlice
	claims  map[fleet.Key]*resourceapi.ResourceClaim
	// pending is set while the nodes lack some of the classes and slices.
	pending bool
	// before has the layer that each node had when the dump first looked at it.
	before map[string]*fleet.DRA
}

func newDumpedDevices() dumpedDevices {
	return dumpedDevices{
		classes: dra.Classes{}, slices: map[string]*resourceapi.ResourceSlice{}, claims: map[fleet.Key]*resourceapi.ResourceClaim{}, before: map[string]*fleet.DRA{},
	}
}

func (d *dumpedDevices) add(objects manifest.DRA) {
	for _, class := range objects.Classes {
		d.classes.Add(class)
	}
	for _, slice := range objects.Slices {
		d.slices[slice.Name] = slice
	}
	for _, claim := range objects.Claims {
		d.claims[fleet.Key{Namespace: claim.Namespace, Name: claim.Name}] = claim
	}
	d.pending = d.pending || len(objects.Classes)+len(objects.Slices) > 0
}

// poolsByNode returns what each node has of the dump's pools.
func (d *dumpedDevices) poolsByNode() map[string][]dra.Pool {
	byPool, byNode := map[string][]*resourceapi.ResourceSlice{}, map[string][]dra.Pool{}
	for _, slice := range d.slices {
		byPool[dra.PoolKey(slice)] = append(byPool[dra.PoolKey(slice)], slice)
	}
	for _, all := range byPool {
		seen := map[string]bool{"": true}
		for _, slice := range all {
			if node := dra.NodeOf(slice); !seen[node] {
				seen[node], byNode[node] = true, append(byNode[node], dra.PoolOn(node, all))
			}
		}
	}
	return byNode
}

// nodeDevices is a node's next layer, whose Inventory is nil where it has no devices.
type nodeDevices struct {
	name string
	fleet.DRA
}

// recordDevices gives the nodes the dump's slices and classes. At the dump's end it also gives them the
// claims that no pod stands for, and drops what a named source no longer has.
func (im *chunkImport) recordDevices(ctx context.Context, atEnd bool) error {
	d := &im.dump.devices
	d.pending = false
	s, err := im.ledger.Snapshot(ctx)
	if err != nil {
		return err
	}
	// The nodes keep the classes, so an import that has none takes those of an earlier one.
	known := dra.Classes{}
	for _, n := range s.Nodes {
		maps.Copy(known, dra.Describe(n.Inventory()).Classes)
	}
	maps.Copy(known, d.classes)
	pools, changes := d.poolsByNode(), []*nodeDevices(nil)
	for _, n := range s.Nodes {
		own := pools[n.Name]
		delete(pools, n.Name)
		inDump := len(own) > 0 || im.dump.source == "" || n.Cluster != nil && n.Cluster.Manager == im.manager
		if !inDump || len(own) == 0 && n.DRA == nil {
			continue
		}
		next, description := &nodeDevices{name: n.Name}, dra.Description{Classes: d.classes, Pools: own}
		if keeps := !atEnd || im.dump.source == ""; keeps {
			description.Classes = known
			description.Pools = append(description.Pools, slices.DeleteFunc(slices.Clone(dra.Describe(n.Inventory()).Pools), func(old dra.Pool) bool {
				return slices.ContainsFunc(own, func(p dra.Pool) bool { return p.Driver == old.Driver && p.Name == old.Name })
			})...)
			next.Allocated = slices.DeleteFunc(slices.Clone(cmp.Or(n.DRA, &fleet.DRA{}).Allocated), func(c fleet.ClaimAllocation) bool { return atEnd && d.claims[c.Shared] != nil })
		}
		next.Inventory, err = description.Inventory(n.Inventory())
		if err != nil {
			return fleet.Under("node "+n.Name, err)
		}
		changes = append(changes, next)
	}
	if atEnd {
		d.addClaims(changes)
		im.warnOfDevices(slices.Sorted(maps.Keys(pools)), len(changes) > 0, len(known) > 0)
	}
	return inTurns(ctx, im, changes, func(t *ledger.Txn, next *nodeDevices) error { return im.setDevices(t, next, atEnd) })
}

// addClaims gives each node the allocated claims that have its devices.
func (d *dumpedDevices) addClaims(nodes []*nodeDevices) {
	nodeOf := map[fleet.DeviceRef]*nodeDevices{}
	for _, n := range nodes {
		for ref := range cmp.Or(n.Inventory, &fleet.Inventory{}).Index {
			nodeOf[ref] = n
		}
	}
	for _, claim := range d.claims {
		for _, result := range cmp.Or(claim.Status.Allocation, &resourceapi.AllocationResult{}).Devices.Results {
			if n := nodeOf[dra.Ref(result.Driver, result.Pool, result.Device)]; n != nil {
				n.Allocated = append(n.Allocated, dra.Held(claim, n.Inventory))
				break
			}
		}
	}
}

func (im *chunkImport) warnOfDevices(unknownNodes []string, anyDevices, anyClasses bool) {
	for _, name := range unknownNodes {
		im.warn("the ResourceSlices of node %q are skipped: no Node of that name was imported", name)
	}
	switch d := &im.dump.devices; {
	case !anyDevices && len(d.classes)+len(d.claims) > 0:
		im.warn("the DeviceClasses and ResourceClaims are skipped: no node has a ResourceSlice; import them together")
	case len(d.slices) > 0 && !anyClasses:
		im.warn("the dump has ResourceSlices and no DeviceClass, so no claim that names a class can be met")
	}
}

func (im *chunkImport) setDevices(t *ledger.Txn, next *nodeDevices, atEnd bool) error {
	n := t.Node(next.name)
	if n == nil {
		return nil
	}
	before, seen := im.dump.devices.before[n.Name]
	if !seen {
		before, im.dump.devices.before[n.Name] = n.DRA, n.DRA
	}
	changed, err := t.SetDRALayer(n.Name, next.Inventory, dra.Unaccounted(next.Allocated, n.Members), journal.CauseImported)
	switch {
	case !atEnd:
	case next.Inventory != nil:
		im.result.Devices.note(before != nil, changed || before != n.DRA)
	case before != nil:
		im.result.Devices.Removed++
	}
	return err
}

// withClaims gives a pod's workload those of its claims that the dump shows allocated on its node, and returns what they hold.
func (im *chunkImport) withClaims(n *fleet.NodeState, pod *Pod) []fleet.ClaimAllocation {
	if pod.Claimant == nil {
		return nil
	}
	find := func(name string) *resourceapi.ResourceClaim {
		return im.dump.devices.claims[fleet.Key{Namespace: pod.Namespace, Name: name}]
	}
	held, request := manifest.HeldClaims(pod.Claimant, n.Inventory(), find), convert.WorkloadProto(pod.Workload)
	err := manifest.AddClaims(request.GetGroups()[0], pod.Claimant, func(_ *corev1.Pod, ref corev1.PodResourceClaim) (*pb.Claim, error) {
		if !slices.ContainsFunc(held, func(c fleet.ClaimAllocation) bool { return c.Name == ref.Name }) {
			return nil, nil
		}
		return dra.ClaimProto(&find(manifest.ClaimName(pod.Claimant, ref)).Spec)
	})
	workload, errWorkload := convert.Workload(pod.Namespace, request)
	if err := cmp.Or(err, errWorkload); err != nil {
		im.warn("pod %s holds its devices, but its claims cannot be read: %v", pod.Key, err)
		return held
	}
	pod.Workload = workload
	return held
}
