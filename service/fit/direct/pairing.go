package direct

import (
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

func (s *solver) pool(resource string) *pool {
	for i := range s.pools {
		if s.pools[i].resource == resource && len(s.pools[i].slots) > 0 {
			return &s.pools[i]
		}
	}
	return nil
}

// planPairings sets the stages for the pools that pairings tie together, and returns those pools.
func (s *solver) planPairings() (paired []*pool) {
	d := &s.devices
	d.stages = d.stages[:0]
	fill := func(p *pool) {
		if !slices.Contains(paired, p) {
			paired = append(paired, p)
			d.stages = append(d.stages, stage{pool: p})
		}
	}
	for _, required := range [...]bool{true, false} {
		for i := range s.shape.Pairings {
			pairing := &s.shape.Pairings[i]
			p, with := s.pool(pairing.Resource), s.pool(pairing.With)
			if pairing.Required != required || p == nil || with == nil || p == with {
				continue
			}
			fill(p)
			if with.wholes < len(with.slots) || s.hasFabric(with) {
				// Shares and linked devices have rules of their own for being chosen.
				fill(with)
			}
			d.stages = append(d.stages, stage{pool: p, with: with, pairing: pairing})
			fill(with)
		}
	}
	return paired
}

func (s *solver) hasFabric(p *pool) bool {
	return p.wholes > 1 && s.machine.PoolOf(p.resource).MostPeers > 0
}

// canPair reports whether a candidate has any partner for each required pairing of its stage's pool.
func (s *solver) canPair(at, candidate int) bool {
	d := &s.devices
	p := d.stages[at].pool
	for _, later := range d.stages[at+1:] {
		if later.pairing == nil || later.pool != p || !later.pairing.Required {
			continue
		}
		near := false
		for i := 0; i < len(later.with.candidates) && !near; i++ {
			near = later.with.within(i, d.set) &&
				s.machine.Closeness(p.candidates[candidate].device, later.with.candidates[i].device) <= later.pairing.Within
		}
		if !near {
			return false
		}
	}
	return true
}

// matching is the state of one pairing stage.
type matching struct {
	stage
	at int
	// devices are the candidates that need a partner.
	devices []int
	limit   fleet.Closeness
	// load counts the devices that each of with's candidates serves. Partners are
	// shared evenly: each serves even devices, and extra of them one more.
	load        []int
	even, extra int

	// ideal is the cheapest matching if any number of partners could be used. It
	// is nil where that was not worked out. No matching costs less than bound.
	ideal []int
	bound int64
	// best is the cost of the best matching so far, once one is found. The search
	// for a better one ends when the picker has only lastStep steps left.
	found    bool
	best     int64
	lastStep int
}

// rematchSteps bounds the search for a better matching where devices share partners.
const rematchSteps = 500

// cost rates one pair. Any shortfall from the closeness asked for outweighs all mere distance.
func (m *matching) cost(c fleet.Closeness) int64 {
	return int64(max(0, c-m.pairing.Within))<<16 + int64(c)
}

// pair finds partners at the closeness asked for or, if that is only preferred, so that
// the farthest pair is as close as can be. Within that limit it finds the cheapest matching.
func (s *solver) pair(at int) (reached bool) {
	d := &s.devices
	m := matching{stage: d.stages[at], at: at}
	m.devices, m.load = m.pool.distinct(), make([]int, len(m.with.candidates))
	partners := len(m.with.slots)
	if len(m.with.chosen) == partners {
		partners = len(m.with.distinct())
	}
	m.even, m.extra = len(m.devices)/partners, len(m.devices)%partners

	closest, farthest := m.pairing.Within, fleet.SameMachine
	if m.pairing.Required {
		farthest = closest
	} else if d.relaxed {
		closest = farthest
	}
	for m.limit = closest; m.limit <= farthest && !reached; m.limit++ {
		reached = s.findIdeal(&m) && s.match(&m, 0, 0)
	}
	return reached
}

// findIdeal solves the matching as an assignment problem, and reports false if
// that shows there to be none. Where each device has a partner of its own, the
// ideal is the answer. Otherwise it may use too many partners, and only guides the search.
func (s *solver) findIdeal(m *matching) bool {
	const mostWork = 1 << 18
	var columns []int
	for i := range m.with.candidates {
		if s.canServe(m, i) {
			columns = append(columns, slices.Repeat([]int{i}, m.even+min(m.extra, 1))...)
		}
	}
	work := len(m.devices) * len(m.devices) * len(columns)
	switch {
	case len(columns) < len(m.devices):
		return false
	case s.devices.relaxed || work > mostWork:
		return true
	}
	s.devices.steps -= work / 64
	costs := make([][]int64, len(m.devices))
	for row, candidate := range m.devices {
		costs[row] = make([]int64, len(columns))
		for column, with := range columns {
			costs[row][column] = forbidden
			if c := s.machine.Closeness(m.pool.candidates[candidate].device, m.with.candidates[with].device); c <= m.limit {
				costs[row][column] = m.cost(c)
			}
		}
	}
	m.ideal, m.bound = cheapestAssignment(costs)
	for row, column := range m.ideal {
		m.ideal[row] = columns[column]
	}
	return m.bound < forbidden
}

// canServe reports whether one of with's candidates is chosen already, or may yet be.
func (s *solver) canServe(m *matching, candidate int) bool {
	with, c := m.with, &m.with.candidates[candidate]
	return c.taken > 0 || len(with.chosen) < with.wholes && c.free == fleet.Whole && with.within(candidate, s.devices.set)
}

// match gives partners to the devices from position next on. Those before it cost soFar.
func (s *solver) match(m *matching, next int, soFar int64) (reached bool) {
	d := &s.devices
	if next == len(m.devices) {
		if !s.runStage(m.at + 1) {
			return false
		}
		if !m.found {
			m.lastStep = d.steps - rematchSteps
		}
		m.found, m.best = true, soFar
		return true
	}
	d.steps -= len(m.with.candidates) / 8
	for _, c := range s.partnersFor(m, next) {
		if m.found && soFar+m.cost(c.closeness) >= m.best {
			continue
		}
		d.steps--
		if d.steps < 0 {
			break
		}
		reached = s.tryPartner(m, next, c, soFar) || reached
		if m.found && (d.firstOnly || m.best <= m.bound || d.steps < m.lastStep) {
			break
		}
	}
	return reached
}

type partner struct {
	candidate int
	closeness fleet.Closeness
}

// partnersFor lists the candidates that could serve the device at a position: the
// ideal one, then the closest first. Of interchangeable ones, such as the
// functions of one NIC, it lists only one.
func (s *solver) partnersFor(m *matching, position int) []partner {
	var partners []partner
	with, device := m.with, m.pool.candidates[m.devices[position]].device
	add := func(i int) {
		hasRoom := m.load[i] < m.even || m.load[i] == m.even && m.extra > 0
		if !hasRoom || !s.canServe(m, i) {
			return
		}
		closeness := s.machine.Closeness(device, with.candidates[i].device)
		if closeness <= m.limit && !slices.ContainsFunc(partners, func(p partner) bool {
			return p.closeness == closeness && m.load[p.candidate] == m.load[i] && s.interchangeable(with.candidates[p.candidate], with.candidates[i])
		}) {
			partners = append(partners, partner{i, closeness})
		}
	}
	if m.ideal != nil {
		add(m.ideal[position])
	}
	ideal := len(partners)
	for i := range with.candidates {
		add(i)
	}
	slices.SortStableFunc(partners[ideal:], func(a, b partner) int { return int(a.closeness - b.closeness) })
	return partners
}

func (s *solver) interchangeable(a, b candidate) bool {
	m := s.machine
	if a.cells != b.cells || a.taken != b.taken || !slices.Equal(m.Devices[a.device].PCIPath, m.Devices[b.device].PCIPath) {
		return false
	}
	if len(m.Links) == 0 {
		return true
	}
	for i := range s.pools {
		for _, o := range s.pools[i].candidates {
			if o.device != a.device && o.device != b.device && m.Closeness(o.device, a.device) != m.Closeness(o.device, b.device) {
				return false
			}
		}
		s.devices.steps -= len(s.pools[i].candidates) / 32
	}
	return true
}

func (s *solver) tryPartner(m *matching, next int, c partner, soFar int64) bool {
	d := &s.devices
	cost, extra := d.cost, m.extra
	opened := m.with.candidates[c.candidate].taken == 0
	if opened {
		m.with.take(c.candidate)
	}
	m.load[c.candidate]++
	if m.load[c.candidate] > m.even {
		m.extra--
	}
	d.cost.apart += int64(c.closeness)
	miss := int64(max(0, c.closeness-m.pairing.Within))
	d.cost.worstMiss, d.cost.missed = max(d.cost.worstMiss, miss), d.cost.missed+miss
	d.pairs = append(d.pairs, fleet.DevicePair{
		Device:  s.machine.Devices[m.pool.candidates[m.devices[next]].device].DeviceRef,
		With:    s.machine.Devices[m.with.candidates[c.candidate].device].DeviceRef,
		Reached: c.closeness,
	})

	reached := s.match(m, next+1, soFar+m.cost(c.closeness))

	d.cost, m.extra, d.pairs = cost, extra, d.pairs[:len(d.pairs)-1]
	m.load[c.candidate]--
	if opened {
		m.with.untake()
	}
	return reached
}

// Pair matches devices that someone else chose, as closely as they allow. It
// fails if they do not meet a required pairing.
func Pair(n *fleet.NodeState, shape *fleet.Shape, devices []fleet.DeviceGrant) ([]fleet.DevicePair, bool) {
	s := newSolver(problem{node: n, machine: n.Machine, shape: shape, idle: true, anyLocality: true, named: named{devices: devices}})
	defer s.release()
	s.cells.reset(s)
	if _, ok := s.pickDevices(n.Machine.AllCells()); !ok {
		return nil, false
	}
	return slices.Clone(s.devices.bestPairs), true
}
