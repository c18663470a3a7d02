package ledger

import (
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
)

// SetDRALayer replaces a known node's published devices, and the claims on them that no member stands for. A nil inventory removes both.
func (t *Txn) SetDRALayer(name string, inventory *fleet.Inventory, allocated []fleet.ClaimAllocation, cause journal.Cause) (changed bool, err error) {
	layers := t.Layers(name)
	layers.DRA = nil
	if inventory != nil {
		layers.DRA = &fleet.DRA{Inventory: inventory, Allocated: allocated}
	}
	return t.EditNode(layers, cause)
}
