package index

import (
	"math"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// A key is one node's score for one shape. Lower is better, and every
// refusal is above every fit.
//
//	fit:     0 | penalty (11 bits) | the strategy's order (51 bits) | estimated (1 bit)
//	refusal: 1 | ... | stage (2 bits) | shortfall (10 bits) | resource (8 bits) | cause (8 bits)
type key uint64

const (
	refusedBit   key = 1 << 63
	penaltyShift     = 52
	// A rough key comes from a node's free totals: a refusal without a cause, or a
	// fit without the estimated bit, which the estimate can only make worse.
	roughRefusal key = refusedBit | 1<<32
	estimatedBit key = 1
	// noNode is the key of a free slot.
	noNode key = math.MaxUint64

	resourceShift  = 8
	shortfallShift = 16
	stageShift     = 26
	// worstShortfall is a node that has nothing of what is needed.
	worstShortfall = 1000
	// noResource marks a refusal that is not about one resource.
	noResource = 0xFF
)

// A stage is how far a node got before it refused. The least key among
// refusals is the nearest miss, so later stages come first.
type stage key

const (
	stageSolver stage = iota
	// stageLayout has enough in all, but not together.
	stageLayout
	stageTotals
	stageRules
)

// causes numbers the causes for keys.
var causes = [...]fleet.Cause{
	fleet.CauseInsufficient, fleet.CauseAlignment, fleet.CausePodLimit, fleet.CauseDeviceShare, fleet.CauseNoTopology, fleet.CauseClaim,
	fleet.CauseStale, fleet.CauseUnobserved, fleet.CauseCordoned, fleet.CauseNodeName, fleet.CauseTaint,
	fleet.CauseNodeAffinity, fleet.CauseHostPort, fleet.CauseWholeCores, fleet.CauseDeviceSelector, fleet.CausePairing,
	fleet.CauseMemoryGroup, fleet.CauseHoldOrder, fleet.CauseTaken, fleet.CausePodAffinity, fleet.CauseAntiAffinity,
	fleet.CauseSpread, fleet.CauseDomain, fleet.CauseSearchLimit, fleet.CauseAssignment, fleet.CauseEarmarked, fleet.CauseDraining,
	fleet.CauseCacheWays,
}

// The numbers of the causes that estimates give, known without a search.
const (
	codeInsufficient = iota
	codeAlignment
	codePodLimit
	codeDeviceShare
	codeNoTopology
	codeClaim
)

func causeCode(cause fleet.Cause) int { return max(0, slices.Index(causes[:], cause)) }

func fitKey(penalty int, order uint64) key {
	return key(penalty)<<penaltyShift | key(order)<<1 | estimatedBit
}

// refusalKey takes the resource as a position in the shape's peak.
func refusalKey(at stage, code, resource, shortfall int) key {
	return refusedBit | key(at)<<stageShift | key(shortfall)<<shortfallShift |
		key(min(resource, noResource))<<resourceShift | key(code)
}

func (k key) refused() bool      { return k&refusedBit != 0 }
func (k key) rough() bool        { return k&(refusedBit|estimatedBit) == 0 || k == roughRefusal }
func (k key) order() uint64      { return uint64(k&(1<<penaltyShift-1)) >> 1 }
func (k key) penalty() int       { return int(k >> penaltyShift) }
func (k key) stage() stage       { return stage(k >> stageShift & 3) }
func (k key) cause() fleet.Cause { return causes[k&0xFF] }
func (k key) resource() int      { return int(k >> resourceShift & 0xFF) }

// plus adds a penalty to a fit.
func (k key) plus(penalty int) key { return k + key(penalty)<<penaltyShift }
