package faults

import (
	"fmt"
	"math/bits"

	"github.com/anishathalye/porcupine"
)

// A pool is a namespace with nodes of its own, so each has a history of its own.
// Its few names and GPUs keep clients in each other's way.
const (
	poolNames = 6
	poolNodes = 2
	nodeGPUs  = 3
	// Every member asks for one GPU and these CPUs. The GPUs run out first.
	memberCPUs = 2
	nodeCPUs   = 8
)

// units has a bit for each CPU and GPU of a pool: 16 bits a node, the CPUs first.
type units uint32

const allGPUs units = 0x0700_0700

func cpuUnit(node, cpu int) units { return 1 << (16*node + cpu) }
func gpuUnit(node, gpu int) units { return cpuUnit(node, nodeCPUs+gpu) }
func (u units) count() int        { return bits.OnesCount32(uint32(u)) }

// booking is a live reservation. The zero value is none.
type booking struct {
	uid     string
	request string
	held    bool
	units   units
}

type verb string

const (
	reserve verb = "reserve"
	confirm verb = "confirm"
	release verb = "release"
	get     verb = "get"
	list    verb = "list"
	place   verb = "place"
	// expire is what the server does to a hold.
	expire verb = "expire"
)

// ask is what a client sends, perhaps several times.
type ask struct {
	verb       verb
	pool, name int
	// uid guards a confirm or a release.
	uid string

	// request tells one Reserve from another. With hasID it is sent as the request id.
	request string
	hasID   bool
	members int
	// extras are further members, which take next to nothing and always fit. They make the
	// solve long, and send it to a solver that works beside the others.
	extras int
	hold   bool
}

type outcome string

const (
	// unknown is no answer: the call may or may not have taken effect.
	unknown outcome = "unknown"
	// granted is a reservation that this very attempt made.
	granted outcome = "granted"
	found   outcome = "found"
	gone    outcome = "gone"
	taken   outcome = "taken"
	noFit   outcome = "no fit"
	listed  outcome = "listed"
	fits    outcome = "fits"
)

type answer struct {
	outcome outcome
	booking booking
	listing [poolNames]booking
	// revision is that of the reservation's last change.
	revision int64
	// grantedAt is the revision at which, by the watch, a Reserve's request id was first honoured.
	grantedAt int64
}

type poolState struct {
	live [poolNames]booking
	// lastGrant is the revision of the latest grant.
	lastGrant int64
}

// poolModel is what one server without concurrency or faults would do. It leaves
// the choice of CPUs and GPUs open, so long as they are free.
var poolModel = porcupine.Model{
	Init: func() any { return poolState{} },
	Step: func(state, in, out any) (bool, any) {
		s := state.(poolState)
		ok := s.step(in.(ask), out.(answer))
		return ok, s
	},
	DescribeOperation: func(in, out any) string { return describe(in.(ask), out.(answer)) },
}

func describe(in ask, out answer) string {
	result := fmt.Sprint(out.booking)
	if out.outcome == listed {
		result = fmt.Sprint(out.listing)
	}
	return fmt.Sprintf("%s name %d %s%s -> %s %s", in.verb, in.name, in.request, in.uid, out.outcome, result)
}

func (s *poolState) step(in ask, out answer) bool {
	b := &s.live[in.name]
	switch {
	case in.verb == reserve:
		return s.reserve(in, out)
	case in.verb == place:
		return (out.outcome == fits) == s.hasRoom(in)
	case in.verb == list:
		return out.listing == s.live
	case in.verb == get:
		return out.booking == *b
	case in.verb == expire && (b.uid != in.uid || !b.held):
		return false
	case b.uid != in.uid:
		return out.outcome == gone || out.outcome == unknown
	case in.verb == confirm:
		b.held = false
		return out.booking == *b || out.outcome == unknown
	}
	*b = booking{}
	return out.outcome == gone || out.outcome == unknown
}

func (s *poolState) used() (used units) {
	for _, b := range s.live {
		used |= b.units
	}
	return used
}

func (s *poolState) hasRoom(in ask) bool { return (allGPUs &^ s.used()).count() >= in.members }

func (s *poolState) reserve(in ask, out answer) bool {
	b, used := &s.live[in.name], s.used()
	switch {
	case b.request == in.request:
		return out.outcome == found && out.booking == *b
	case in.hasID && out.grantedAt != 0 && out.grantedAt <= s.lastGrant:
		return out.outcome == gone
	case b.uid != "":
		return out.outcome == taken
	case !s.hasRoom(in):
		return out.outcome == noFit
	}
	ordered := out.revision > s.lastGrant
	*b, s.lastGrant = out.booking, out.revision
	return out.outcome == granted && ordered && b.request == in.request && b.held == in.hold && b.units&used == 0 &&
		(b.units&allGPUs).count() == in.members && (b.units&^allGPUs).count() == in.members*memberCPUs
}
