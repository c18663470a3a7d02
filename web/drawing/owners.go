package drawing

import (
	"cmp"
	"hash/crc32"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Colours is how many owners can be told apart by colour alone.
const Colours = 8

// Owner is a reservation with members on the node.
type Owner struct {
	Key fleet.Key
	// Slot is unique on the node, and gives the owner's colour and tag.
	Slot int
	// Members are in order of group and rank.
	Members []*fleet.Member
}

// Colour is below Colours.
func (o *Owner) Colour() int { return o.Slot % Colours }

// Tag is the owner's short name in the drawing: A to Z, then AA, AB and so on.
func (o *Owner) Tag() string {
	var tag string
	for n := o.Slot + 1; n > 0; n = (n - 1) / 26 {
		tag = string(rune('A'+(n-1)%26)) + tag
	}
	return tag
}

// ownersOf groups members by reservation, in order of slot. A slot comes from
// the owner's name where it can, so that colours mostly stay put while other
// owners come and go.
func ownersOf(members []*fleet.Member) []*Owner {
	byKey := map[fleet.Key][]*fleet.Member{}
	for _, m := range members {
		byKey[m.Owner] = append(byKey[m.Owner], m)
	}
	slots := make([]*Owner, (len(byKey)+Colours-1)/Colours*Colours)
	for _, key := range slices.SortedFunc(maps.Keys(byKey), fleet.Key.Compare) {
		slot := int(crc32.ChecksumIEEE([]byte(key.String())) % uint32(len(slots)))
		for slots[slot] != nil {
			slot = (slot + 1) % len(slots)
		}
		slices.SortFunc(byKey[key], func(a, b *fleet.Member) int { return cmp.Or(a.Group-b.Group, a.Index-b.Index) })
		slots[slot] = &Owner{Key: key, Slot: slot, Members: byKey[key]}
	}
	return slices.DeleteFunc(slots, func(o *Owner) bool { return o == nil })
}
