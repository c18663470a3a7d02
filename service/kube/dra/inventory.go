package dra

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/topoplace/topoplace/service/fleet"
)

// MaxClasses bounds the DeviceClasses of a cluster, since each node keeps their selectors.
const MaxClasses = 256

// Classes has the CEL selectors of each DeviceClass, by name.
type Classes map[string][]string

// Add records a class.
func (c Classes) Add(class *resourceapi.DeviceClass) {
	c[class.Name] = Expressions(class.Spec.Selectors)
}

// Expressions returns the text of some selectors. One of a kind that is not known selects nothing.
func Expressions(selectors []resourceapi.DeviceSelector) (texts []string) {
	for _, selector := range selectors {
		texts = append(texts, cmp.Or(selector.CEL, &resourceapi.CELDeviceSelector{Expression: "false"}).Expression)
	}
	return texts
}

// Pool is what one node has of a pool of devices.
type Pool struct {
	Driver string `json:"driver"`
	Name   string `json:"name"`
	// Unusable is set on a pool that is being updated or contradicts itself. Kubernetes allocates nothing from it.
	Unusable bool                     `json:"unusable,omitempty"`
	Counters []resourceapi.CounterSet `json:"counters,omitempty"`
	Devices  []resourceapi.Device     `json:"devices,omitempty"`
}

// Description is all that decides how claims are allocated on one node. It is stored as JSON.
type Description struct {
	Classes Classes `json:"classes,omitempty"`
	Pools   []Pool  `json:"pools"`
}

// PoolKey names a slice's pool.
func PoolKey(slice *resourceapi.ResourceSlice) string {
	return slice.Spec.Driver + "/" + slice.Spec.Pool.Name
}

// NodeOf returns the one node that a slice's devices are on, or nothing where several nodes may reach them.
func NodeOf(slice *resourceapi.ResourceSlice) string {
	return *cmp.Or(slice.Spec.NodeName, new(""))
}

// PoolOn returns what a node has of a pool, given all the pool's slices. Only the latest generation counts.
func PoolOn(node string, all []*resourceapi.ResourceSlice) Pool {
	latest := slices.MaxFunc(all, func(a, b *resourceapi.ResourceSlice) int {
		return cmp.Compare(a.Spec.Pool.Generation, b.Spec.Pool.Generation)
	}).Spec
	all = slices.DeleteFunc(slices.Clone(all), func(s *resourceapi.ResourceSlice) bool { return s.Spec.Pool.Generation != latest.Pool.Generation })
	slices.SortFunc(all, func(a, b *resourceapi.ResourceSlice) int { return strings.Compare(a.Name, b.Name) })
	p := Pool{Driver: latest.Driver, Name: latest.Pool.Name, Unusable: int64(len(all)) != latest.Pool.ResourceSliceCount}
	for _, slice := range all {
		p.Counters = append(p.Counters, slice.Spec.SharedCounters...)
		if NodeOf(slice) == node {
			p.Devices = append(p.Devices, slice.Spec.Devices...)
		}
	}
	p.Unusable = p.Unusable || !p.isConsistent()
	return p
}

// isConsistent reports whether names are unique, and each counter that a device consumes exists.
func (p *Pool) isConsistent() bool {
	sets, names := map[string]map[string]resourceapi.Counter{}, map[string]bool{}
	for _, set := range p.Counters {
		sets[set.Name] = set.Counters
	}
	for _, d := range p.Devices {
		names[d.Name] = true
		for _, use := range d.ConsumesCounters {
			for counter := range use.Counters {
				if _, exists := sets[use.CounterSet][counter]; !exists {
					return false
				}
			}
		}
	}
	return len(sets) == len(p.Counters) && len(names) == len(p.Devices)
}

// Inventory returns the node's devices, or nil if it has none. It returns the old inventory, which may be nil, where that says the same.
func (d Description) Inventory(old *fleet.Inventory) (*fleet.Inventory, error) {
	d.Pools = slices.DeleteFunc(slices.Clone(d.Pools), func(p Pool) bool { return len(p.Devices) == 0 && !p.Unusable })
	slices.SortFunc(d.Pools, func(a, b Pool) int {
		return cmp.Or(strings.Compare(a.Driver, b.Driver), strings.Compare(a.Name, b.Name))
	})
	devices := 0
	for _, p := range d.Pools {
		devices += len(p.Devices)
	}
	encoded, err := json.Marshal(d)
	if err := cmp.Or(err, fleet.CheckLimit("DeviceClasses", len(d.Classes), MaxClasses), fleet.CheckLimit("devices in ResourceSlices", devices, fleet.MaxDevices)); err != nil || devices == 0 {
		return nil, err
	}
	if old != nil && old.Encoded == string(encoded) {
		return old, nil
	}
	return Decode(string(encoded))
}

// Describe returns what an inventory was built from, which must not be changed. For nil it is empty.
func Describe(inventory *fleet.Inventory) Description {
	if inventory == nil {
		return Description{}
	}
	return inventory.Allocator.(*allocator).description
}

// Decode builds an inventory from its Encoded.
func Decode(encoded string) (*fleet.Inventory, error) {
	inventory := &fleet.Inventory{Encoded: encoded, Index: map[fleet.DeviceRef]int{}}
	a := newAllocator(inventory)
	if err := json.Unmarshal([]byte(encoded), &a.description); err != nil {
		return nil, fmt.Errorf("read a node's ResourceSlices: %w", err)
	}
	for i := range a.description.Pools {
		a.addPool(&a.description.Pools[i])
	}
	inventory.Allocator = a
	return inventory, nil
}

func (a *allocator) addPool(p *Pool) {
	counters := map[[2]string]int{}
	for _, set := range p.Counters {
		for _, name := range slices.Sorted(maps.Keys(set.Counters)) {
			counters[[2]string{set.Name, name}] = len(a.inventory.Counters)
			a.inventory.Counters = append(a.inventory.Counters, milli(set.Counters[name].Value))
		}
	}
	for i := range p.Devices {
		d := &p.Devices[i]
		published := publish(p, d)
		if _, repeated := a.inventory.Index[published.DeviceRef]; repeated {
			continue
		}
		for _, use := range d.ConsumesCounters {
			for name, counter := range use.Counters {
				if at, exists := counters[[2]string{use.CounterSet, name}]; exists {
					published.Consumes = append(published.Consumes, fleet.CounterUse{Counter: at, Amount: milli(counter.Value)})
				}
			}
		}
		slices.SortFunc(published.Consumes, func(a, b fleet.CounterUse) int { return cmp.Compare(a.Counter, b.Counter) })
		a.inventory.Index[published.DeviceRef] = len(a.devices)
		a.inventory.Devices, a.devices = append(a.inventory.Devices, published), append(a.devices, device{d, p})
	}
}

// milli returns a quantity in thousandths, capped so that sums cannot overflow.
func milli(q resource.Quantity) int64 {
	if q.Cmp(*resource.NewMilliQuantity(fleet.MaxAmount, resource.DecimalSI)) > 0 {
		return fleet.MaxAmount
	}
	return max(0, q.MilliValue())
}

// Ref names a device as the ledger does.
func Ref(driver, pool, device string) fleet.DeviceRef {
	return fleet.DeviceRef{Resource: driver, ID: pool + "/" + device}
}

// publish reads the attributes that Kubernetes has standardized, and those that common drivers used before it did.
func publish(p *Pool, d *resourceapi.Device) fleet.PublishedDevice {
	text := func(names ...string) string {
		for _, name := range names {
			switch value, _ := attribute(p.Driver, d, name); {
			case value.StringValue != nil:
				return *value.StringValue
			case value.IntValue != nil:
				return strconv.FormatInt(*value.IntValue, 10)
			case len(value.IntValues) > 0:
				return strconv.FormatInt(value.IntValues[0], 10)
			}
		}
		return ""
	}
	own := p.Driver + "/"
	published := fleet.PublishedDevice{
		DeviceRef: Ref(p.Driver, p.Name, d.Name), Shareable: *cmp.Or(d.AllowMultipleAllocations, new(false)),
		Model: text(own+"productName", own+"model"), UUID: text(own + "uuid"), ParentUUID: text(own + "parentUUID"),
		PCIeRoot:   text("resource.kubernetes.io/pcieRoot"),
		PCIAddress: text("resource.kubernetes.io/pciBusID", own+"pcieBusID", own+"pciAddress", own+"pciAddr", "dra.net/pciAddress"),
	}
	if id, err := strconv.Atoi(text("resource.kubernetes.io/numaNode", own+"numaNode", own+"numa", "dra.net/numaNode")); err == nil && id >= 0 {
		published.NUMA = []int{id}
	}
	return published
}

// attribute looks up a name that has its domain. A driver may leave its own domain out.
func attribute(driver string, d *resourceapi.Device, name string) (resourceapi.DeviceAttribute, bool) {
	if value, found := d.Attributes[resourceapi.QualifiedName(name)]; found {
		return value, true
	}
	value, found := d.Attributes[resourceapi.QualifiedName(strings.TrimPrefix(name, driver+"/"))]
	return value, found
}
