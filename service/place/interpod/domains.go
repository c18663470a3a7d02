package interpod

import "github.com/topoplace/topoplace/service/fleet"

// NoDomain is the domain of a node that lacks the label.
const NoDomain = -1

// Domains numbers the values of one node label. The numbers depend on the order
// in which nodes arrived, so no answer may depend on them.
type Domains struct {
	key      string
	bySlot   []int32
	numbers  map[string]int32
	values   []string
	labelled int
}

// Domains returns the domains of a label. They stay current until the next Trim or change of nodes' labels.
func (x *Index) Domains(key string) *Domains {
	d := x.domains[key]
	if d == nil {
		d = &Domains{key: key, numbers: map[string]int32{}}
		for slot, n := range x.nodes {
			d.set(slot, n)
		}
		x.domains[key] = d
	}
	return d
}

func (d *Domains) set(slot int, n *fleet.NodeState) {
	for slot >= len(d.bySlot) {
		d.bySlot = append(d.bySlot, NoDomain)
	}
	if d.bySlot[slot] != NoDomain {
		d.bySlot[slot] = NoDomain
		d.labelled--
	}
	if n == nil {
		return
	}
	value, ok := n.Labels[d.key]
	if !ok {
		return
	}
	number, known := d.numbers[value]
	if !known {
		number = int32(len(d.values))
		d.numbers[value], d.values = number, append(d.values, value)
	}
	d.bySlot[slot] = number
	d.labelled++
}

// Of returns the domain of the node in a slot, or NoDomain.
func (d *Domains) Of(slot int) int { return int(d.bySlot[slot]) }

// Len returns one more than the highest domain number. Some domains may have no node left.
func (d *Domains) Len() int { return len(d.values) }

// Value returns a domain's label value.
func (d *Domains) Value(domain int) string { return d.values[domain] }

// Labelled returns how many nodes have the label.
func (d *Domains) Labelled() int { return d.labelled }
