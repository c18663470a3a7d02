package direct

import (
	"cmp"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// deviceSteps bounds one choice of devices, and allDeviceSteps those for all sets of cells together.
	deviceSteps    = 30_000
	allDeviceSteps = 300_000
)

// devicePicker is the state of choosing devices within a set of cells.
//
// The choice is a backtracking search through stages, each of which fills a
// pool's slots or finds the partners of a pairing. Pools that no pairing ties
// together are searched apart.
type devicePicker struct {
	set    fleet.CellMask
	stages []stage
	// steps is what this search has left, and spent what all of them have used.
	steps, spent int
	// relaxed gives up on preferred closeness, to find any answer at all.
	relaxed bool
	// firstOnly stops at the first answer.
	firstOnly bool

	cost, bestCost   deviceCost
	pairs, bestPairs []fleet.DevicePair
	found            bool
}

// stage fills the slots of pool or, if it has a pairing, gives pool's devices partners from with.
type stage struct {
	pool, with *pool
	pairing    *fleet.Pairing
}

// deviceCost ranks choices of devices. Lower is better, field by field.
type deviceCost struct {
	// worstMiss is how far the worst pair falls short of the closeness preferred, and missed the sum for all.
	worstMiss, missed int64
	// links is the negated weight of the links among the chosen devices, and cut
	// the weight of all their links to free devices, which others lose.
	links, cut int64
	// apart sums the closeness of all pairs.
	apart int64
	// share is the free room on the devices that shares land on.
	share int64
	// peers sums the chosen candidates' peers.
	peers int64
}

func (a deviceCost) compare(b deviceCost) int {
	return cmp.Or(cmp.Compare(a.worstMiss, b.worstMiss), cmp.Compare(a.missed, b.missed), cmp.Compare(a.links, b.links), cmp.Compare(a.share, b.share),
		cmp.Compare(a.peers, b.peers), cmp.Compare(a.apart, b.apart), cmp.Compare(a.cut, b.cut))
}

func (d *devicePicker) reset() { d.spent = 0 }

// rateDevices reports whether the devices can be had within a set of cells, and at what cost.
func (s *solver) rateDevices(set fleet.CellMask, cost *cellCost) bool {
	if len(s.shape.Pairings) == 0 && !slices.ContainsFunc(s.pools, func(p pool) bool { return len(p.slots) > 1 || p.wholes == 0 || p.partlyLinked }) {
		return true // One whole device of each kind: the dimensions have settled it.
	}
	if s.devices.spent > allDeviceSteps {
		s.cells.steps, s.cells.gaveUp = 0, !s.cells.found
		return false
	}
	total, ok := s.pickDevices(set)
	cost[costWorstPair], cost[costPairing] = total.worstMiss, total.missed
	cost[costLinks], cost[costPeersLost], cost[costShare] = total.links, total.peers, total.share
	return ok
}

// pickDevices fills each pool's best, and the picker's bestPairs.
func (s *solver) pickDevices(set fleet.CellMask) (total deviceCost, ok bool) {
	d := &s.devices
	d.set, d.bestPairs = set, d.bestPairs[:0]
	for i := range s.pools {
		if p := &s.pools[i]; !p.hasRoom(set) {
			return total, false
		}
	}
	paired := s.planPairings()
	for i := -1; i < len(s.pools); i++ {
		if i >= 0 {
			if slices.Contains(paired, &s.pools[i]) {
				continue
			}
			d.stages = append(d.stages[:0], stage{pool: &s.pools[i]})
		}
		if len(d.stages) == 0 {
			continue
		}
		if !s.searchDevices() {
			s.cells.gaveUp = s.cells.gaveUp || d.steps < 0 && !s.cells.found
			s.cells.unpaired = s.cells.unpaired || i < 0
			return total, false
		}
		total.worstMiss = max(total.worstMiss, d.bestCost.worstMiss)
		total.peers += d.bestCost.peers
		total.missed += d.bestCost.missed
		total.links += d.bestCost.links
		total.share += d.bestCost.share
	}
	return total, true
}

// hasRoom is a quick test that spares the search from proving a plain shortage.
func (p *pool) hasRoom(set fleet.CellMask) bool {
	var free int64
	wholes := 0
	for i := range p.candidates {
		if p.within(i, set) {
			free += p.candidates[i].free
			wholes += int(p.candidates[i].free / fleet.Whole)
		}
	}
	return free >= p.need && wholes >= p.wholes
}

func (s *solver) searchDevices() bool {
	d := &s.devices
	for _, d.relaxed = range [...]bool{false, true} {
		d.steps, d.found, d.cost, d.pairs = deviceSteps+2*fleet.MaxDevices, false, deviceCost{}, d.pairs[:0]
		d.firstOnly = s.widthOnly || d.relaxed
		before := d.steps
		s.runStage(0)
		d.spent += before - d.steps
		if d.found || d.steps >= 0 {
			break
		}
	}
	return d.found
}

// runStage carries out the stages from one on, and reports whether it reached an answer.
func (s *solver) runStage(at int) bool {
	d := &s.devices
	switch {
	case at == len(d.stages):
		d.keepIfBest()
		return true
	case d.stages[at].pairing != nil:
		return s.pair(at)
	}
	p := d.stages[at].pool
	return s.fillWholes(at, 0, s.weigh(p, d.set))
}

func (d *devicePicker) keepIfBest() {
	if d.found && d.cost.compare(d.bestCost) >= 0 {
		return
	}
	d.found, d.bestCost = true, d.cost
	for _, stage := range d.stages {
		stage.pool.best = append(stage.pool.best[:0], stage.pool.chosen...)
	}
	if len(d.pairs) > 0 {
		d.bestPairs = append(d.bestPairs[:0], d.pairs...)
	}
}

// goodEnough reports whether to stop trying other devices of a pool, given that one choice led to an answer.
func (d *devicePicker) goodEnough(weighed bool) bool {
	return d.firstOnly || !weighed && d.bestCost.missed == 0
}

// fillWholes tries each combination of whole devices from candidate from on.
func (s *solver) fillWholes(at, from int, weighed bool) (reached bool) {
	d := &s.devices
	p := d.stages[at].pool
	left := p.wholes - len(p.chosen)
	if left <= 0 {
		return s.fillShares(at)
	}
	for candidate := from; candidate+left <= len(p.candidates); candidate++ {
		if o := &p.candidates[candidate]; o.free < fleet.Whole || o.taken > 0 || !p.within(candidate, d.set) || !s.canJoin(p, candidate) || !s.canPair(at, candidate) {
			continue
		}
		d.steps--
		if d.steps < 0 {
			break
		}
		before := d.cost
		d.cost.peers += p.candidates[candidate].peers
		if weighed {
			p.addLinks(candidate, &d.cost)
		}
		p.take(candidate)
		reached = s.fillWholes(at, candidate+1, weighed) || reached
		p.untake()
		d.cost = before
		if reached && d.goodEnough(weighed) {
			break
		}
	}
	return reached
}

// fillShares puts each share on the fullest device that leads to an answer.
func (s *solver) fillShares(at int) (reached bool) {
	d := &s.devices
	p := d.stages[at].pool
	if len(p.chosen) == len(p.slots) {
		return s.joined(p) && s.runStage(at+1)
	}
	milli := p.slots[len(p.chosen)]
	for candidate := s.nextForShare(p, milli, -1); candidate >= 0; candidate = s.nextForShare(p, milli, candidate) {
		d.steps -= 1 + len(p.candidates)/16
		if d.steps < 0 {
			break
		}
		before := d.cost
		d.cost.share += s.shareRank(p, candidate)
		d.cost.peers += p.candidates[candidate].peers
		p.take(candidate)
		reached = s.fillShares(at) || reached
		p.untake()
		d.cost = before
		if reached && d.goodEnough(false) {
			break
		}
	}
	return reached
}

// nextForShare returns the candidate that ranks next after last for a share, or -1.
func (s *solver) nextForShare(p *pool, milli int64, last int) int {
	order := func(a, b int) int {
		return cmp.Or(cmp.Compare(s.shareRank(p, a), s.shareRank(p, b)), cmp.Compare(p.candidates[a].peers, p.candidates[b].peers), a-b)
	}
	next := -1
	for i := range p.candidates {
		if p.candidates[i].free-p.candidates[i].taken >= p.candidates[i].size(milli) && p.within(i, s.devices.set) &&
			(last < 0 || order(last, i) < 0) && (next < 0 || order(i, next) < 0) {
			next = i
		}
	}
	return next
}

// shareRank is lowest for the device that a share should fill first.
func (s *solver) shareRank(p *pool, candidate int) int64 {
	c := &p.candidates[candidate]
	free := c.free - c.taken
	if c.least > 0 {
		// Devices differ in size, so the fullest is the one with the fewest bytes free.
		return free * (s.machine.Devices[c.device].Memory() >> 10)
	}
	if free != s.prefer.ShareFree {
		return free
	}
	return 0
}
