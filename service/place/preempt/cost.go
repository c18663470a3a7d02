package preempt

import (
	"cmp"
	"math"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A victim is a reservation that may be evicted, which is always as a whole.
type victim struct {
	owner    fleet.Key
	members  []*fleet.Member
	priority int32
	// work is what evicting it loses, in nodes.
	work float64
	// qos is that of its best member.
	qos fleet.QoS
	// partner is set where the workload's affinity matches a member, so that evicting it may do harm.
	partner bool

	// evicted is set while its members are out of the index, and drafted while a draft counts them as gone.
	evicted, drafted bool
}

// leastWork is what any victim counts for, so that one more always costs more.
const leastWork = 1e-5

// workOf returns the largest share that a member has of any resource of the largest node.
// A member that has not started, or is ending anyway, loses none.
func workOf(m *fleet.Member, largest fleet.Resources) (share float64) {
	if m.Held || m.Terminating {
		return 0
	}
	for _, amount := range m.Shape().Peak {
		if supply := largest.Get(amount.Resource); supply > 0 {
			share = max(share, float64(amount.Value)/float64(supply))
		}
	}
	return share
}

// compare orders victims by who gives way first.
func (v *victim) compare(other *victim) int {
	return cmp.Or(cmp.Compare(v.priority, other.priority), cmp.Compare(v.work, other.work), cmp.Compare(v.qos, other.qos), v.owner.Compare(other.owner))
}

// A cost is the harm of evicting some victims. Any loss at one priority outweighs
// all loss at lower ones. Equal losses go by QoS, and then by the number of victims.
type cost struct {
	// losses has the highest priority first.
	losses                         []loss
	guaranteed, burstable, victims int
}

type loss struct {
	priority int32
	work     float64
}

func costOf(victims []*victim) cost {
	c := cost{victims: len(victims)}
	for _, v := range victims {
		at, found := slices.BinarySearchFunc(c.losses, v.priority, func(l loss, priority int32) int { return cmp.Compare(priority, l.priority) })
		if !found {
			c.losses = slices.Insert(c.losses, at, loss{priority: v.priority})
		}
		c.losses[at].work += v.work
		switch v.qos {
		case fleet.Guaranteed:
			c.guaranteed++
		case fleet.Burstable:
			c.burstable++
		}
	}
	for i := range c.losses {
		// Rounding makes three thirds equal to one.
		c.losses[i].work = math.Round(c.losses[i].work * 10 / leastWork)
	}
	return c
}

func (c cost) compare(other cost) int {
	byLoss := slices.CompareFunc(c.losses, other.losses, func(a, b loss) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.work, b.work))
	})
	return cmp.Or(byLoss, c.guaranteed-other.guaranteed, c.burstable-other.burstable, c.victims-other.victims)
}

func cheaper(a, b []*victim) bool { return costOf(a).compare(costOf(b)) < 0 }
