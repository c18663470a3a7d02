package fleet

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
)

// ResourceCacheWays is what quotas and usage call the cache ways that members hold.
const ResourceCacheWays = "cache-ways"

// MaxCacheWays lets a cache's ways fit in one word.
const MaxCacheWays = 64

// WayMask is a set of one cache's ways.
type WayMask uint64

// FirstWays returns the mask of the lowest so many ways.
func FirstWays(count int) WayMask { return 1<<count - 1 }

// ParseWayMask reads a hexadecimal mask, as resctrl writes them. The empty text is no ways.
func ParseWayMask(text string) (WayMask, error) {
	mask, err := strconv.ParseUint("0"+text, 16, MaxCacheWays)
	if err != nil {
		return 0, Invalid("", "%.40q is not a hexadecimal mask such as 7f0", text)
	}
	return WayMask(mask), nil
}

func (m WayMask) String() string { return strconv.FormatUint(uint64(m), 16) }

// Len returns the number of ways.
func (m WayMask) Len() int { return bits.OnesCount64(uint64(m)) }

// HighestRun returns the highest so many consecutive ways of the set, or none.
func (m WayMask) HighestRun(count int) WayMask {
	for shift := bits.Len64(uint64(m)) - count; shift >= 0; shift-- {
		if run := FirstWays(count) << shift; run&^m == 0 {
			return run
		}
	}
	return 0
}

// CacheControl is what the kernel's resctrl can partition on a machine.
type CacheControl struct {
	Caches []L3Cache
	// Classes is how many resctrl groups there can be, the default one included.
	Classes int
	// MinBandwidthPercent is zero where memory bandwidth cannot be limited.
	MinBandwidthPercent, BandwidthStepPercent int
}

// L3Cache is an L3 cache whose ways can be allocated. Most processors take only
// masks of consecutive ways, so its ways are laid out like this, from the highest:
//
//	| devices | held by members →      ← shared by all others | of those, reclaimable |
type L3Cache struct {
	// L3 is that of its CPUs, and Domain its id in resctrl's schemata.
	L3, Domain    int
	Ways, MinWays int
	// IOWays are those that devices also write to.
	IOWays WayMask
}

// CacheGrant is consecutive ways of one L3 cache.
type CacheGrant struct {
	L3   int
	Ways WayMask
}

// Cache returns the cache of an L3 group, if its ways can be allocated. c may be nil.
func (c *CacheControl) Cache(l3 int) (L3Cache, bool) {
	if c != nil {
		if at := slices.IndexFunc(c.Caches, func(cache L3Cache) bool { return cache.L3 == l3 }); at >= 0 {
			return c.Caches[at], true
		}
	}
	return L3Cache{}, false
}

// MaxHolders returns how many members can hold ways at once. Each needs a resctrl
// group, beside the default one and that of reclaimable work.
func (c *CacheControl) MaxHolders() int { return max(0, c.Classes-2) }

// ReclaimableBandwidthPercent returns the share of memory bandwidth that reclaimable work
// is limited to: a fifth, or the next share that the hardware has. It is zero for no limit. c may be nil.
func (c *CacheControl) ReclaimableBandwidthPercent() int {
	const wanted = 20
	if c == nil || c.MinBandwidthPercent == 0 {
		return 0
	}
	step := max(1, c.BandwidthStepPercent)
	steps := (max(0, wanted-c.MinBandwidthPercent) + step - 1) / step
	return min(100, c.MinBandwidthPercent+steps*step)
}

// ReclaimableWays returns the few ways that reclaimable work is confined to.
func (c L3Cache) ReclaimableWays() WayMask { return FirstWays(min(c.Ways, max(2, c.MinWays))) }

// HoldableWays returns the ways that members can hold. The lowest third stays with those that hold none.
func (c L3Cache) HoldableWays() WayMask {
	return FirstWays(c.Ways) &^ (FirstWays((c.Ways+2)/3) | c.ReclaimableWays() | c.IOWays)
}

// SharedWays returns the ways of all work that holds none: those below the lowest that is held.
func (c L3Cache) SharedWays(held WayMask) WayMask {
	return FirstWays(min(c.Ways, bits.TrailingZeros64(uint64(held)))) | c.ReclaimableWays()
}

// HeldWays returns the ways of an L3 cache that the allocation has.
func (a *Allocation) HeldWays(l3 int) (held WayMask) {
	for _, grant := range a.CacheWays {
		if grant.L3 == l3 {
			held |= grant.Ways
		}
	}
	return held
}

// SharesWays reports whether two allocations on one node have a cache way in common.
func (a *Allocation) SharesWays(other *Allocation) bool {
	return slices.ContainsFunc(a.CacheWays, func(g CacheGrant) bool { return g.Ways&other.HeldWays(g.L3) != 0 })
}

// HeldWays returns the ways of an L3 cache that the node's members have. Few requests ask, so Usage does not keep it.
func (s *NodeState) HeldWays(l3 int) (held WayMask) {
	for _, m := range s.Members {
		held |= m.HeldWays(l3)
	}
	return held
}

// FreeWays returns the ways of an L3 cache that can be granted.
func (s *NodeState) FreeWays(l3 int) WayMask {
	cache, _ := s.Machine.CacheControl.Cache(l3)
	return cache.HoldableWays() &^ s.HeldWays(l3)
}

// FreeCacheClasses returns how many more members can hold ways.
func (s *NodeState) FreeCacheClasses() int {
	if !s.GrantsWays() {
		return 0
	}
	free := s.Machine.CacheControl.MaxHolders()
	for _, m := range s.Members {
		if len(m.CacheWays) > 0 {
			free--
		}
	}
	return max(0, free)
}

// GrantsWays reports whether members can hold cache ways on the node.
func (n *Node) GrantsWays() bool {
	return n.Steerable && n.Machine.CacheControl != nil && len(n.Machine.CacheControl.Caches) > 0
}

func (h *Hardware) checkCacheControl() error {
	c := h.CacheControl
	switch {
	case c == nil:
		return nil
	case c.Classes < 1:
		return Invalid("classes", "must be at least 1")
	case min(c.MinBandwidthPercent, c.BandwidthStepPercent) < 0 || max(c.MinBandwidthPercent, c.BandwidthStepPercent) > 100:
		return Invalid("", "minBandwidthPercent and bandwidthStepPercent must be from 0 to 100")
	}
	unlisted := map[int]bool{}
	for _, cpu := range h.CPUs {
		unlisted[cpu.L3] = cpu.L3 != NoL3
	}
	for i, cache := range c.Caches {
		var err error
		switch {
		case !unlisted[cache.L3]:
			err = Invalid("l3", "%d is listed twice, or is the l3 of no CPU", cache.L3)
		case cache.Domain < 0:
			err = Invalid("domain", "must not be negative")
		case cache.Ways < 1 || cache.Ways > MaxCacheWays:
			err = Invalid("ways", "%d is outside 1 to %d", cache.Ways, MaxCacheWays)
		case cache.MinWays < 0 || cache.MinWays > cache.Ways:
			err = Invalid("minWays", "%d is outside 0 to the cache's %d ways", cache.MinWays, cache.Ways)
		case cache.IOWays&^FirstWays(cache.Ways) != 0:
			err = Invalid("ioWays", "%s names more than the cache's %d ways", cache.IOWays, cache.Ways)
		}
		if err != nil {
			return Under(fmt.Sprintf("caches[%d]", i), err)
		}
		unlisted[cache.L3] = false
	}
	return nil
}
