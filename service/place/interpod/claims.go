package interpod

import "github.com/topoplace/topoplace/service/fleet"

// sharedClaims has, for each shared claim that is allocated, the slots of the nodes where it is.
type sharedClaims map[fleet.Key]map[int]bool

// follow notes a change to a node, either of whose states may be nil.
func (s sharedClaims) follow(slot int, old, next *fleet.NodeState) {
	if old != nil && old.Used.Claims != nil {
		for _, c := range old.Used.Claims.Claims {
			delete(s[c.Shared], slot)
			if len(s[c.Shared]) == 0 {
				delete(s, c.Shared)
			}
		}
	}
	if next == nil || next.Used.Claims == nil {
		return
	}
	for _, c := range next.Used.Claims.Claims {
		if !c.IsShared() {
			continue
		}
		if s[c.Shared] == nil {
			s[c.Shared] = map[int]bool{}
		}
		s[c.Shared][slot] = true
	}
}

// claimElsewhere returns the position of a shared claim of the newcomer that is allocated on another node, or -1.
func (v *View) claimElsewhere(slot int) int {
	for i, key := range v.rules.SharedClaims {
		if slots := v.claims[key]; len(slots) > 0 && !slots[slot] {
			return i
		}
	}
	return -1
}
