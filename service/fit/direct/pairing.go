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
	return p.wholes > 1 && slices.ContainsFunc(s.machine.Links, func(l fleet.Link) bool {
		return l.A.Resource == p.resource && l.B.Resource == p.resource && (l.Kind == fleet.LinkNVLink || l.Kind == fleet.LinkXGMI)
	})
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
}

// pair finds partners at the closeness asked for or, if that is only preferred, at the closest there is.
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
		reached = s.match(&m, 0)
	}
	return reached
}

// match gives partners to the devices from one on, closest first.
func (s *solver) match(m *matching, next int) bool {
	d := &s.devices
	if next == len(m.devices) {
		return s.runStage(m.at + 1)
	}
	device := m.pool.candidates[m.devices[next]].device
	d.steps -= len(m.with.candidates) / 8
	for _, c := range s.partnersFor(m, device) {
		d.steps--
		if d.steps < 0 {
			return false
		}
		if s.tryPartner(m, next, c) {
			return true
		}
	}
	return false
}

type partner struct {
	candidate int
	closeness fleet.Closeness
}

// partnersFor lists the candidates that could serve a device, closest first. Of
// interchangeable ones, such as the functions of one NIC, it lists only the first.
func (s *solver) partnersFor(m *matching, device int) []partner {
	var partners []partner
	with := m.with
	for i, o := range with.candidates {
		canOpen := len(with.chosen) < with.wholes && o.free == fleet.Whole && with.within(i, s.devices.set)
		hasRoom := m.load[i] < m.even || m.load[i] == m.even && m.extra > 0
		if !hasRoom || o.taken == 0 && !canOpen {
			continue
		}
		closeness := s.machine.Closeness(device, o.device)
		if closeness <= m.limit && !slices.ContainsFunc(partners, func(p partner) bool {
			return p.closeness == closeness && m.load[p.candidate] == m.load[i] && s.interchangeable(with.candidates[p.candidate], o)
		}) {
			partners = append(partners, partner{i, closeness})
		}
	}
	slices.SortStableFunc(partners, func(a, b partner) int { return int(a.closeness - b.closeness) })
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

func (s *solver) tryPartner(m *matching, next int, c partner) bool {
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
	d.cost.missed += int64(max(0, c.closeness-m.pairing.Within))
	d.pairs = append(d.pairs, fleet.DevicePair{
		Device:  s.machine.Devices[m.pool.candidates[m.devices[next]].device].DeviceRef,
		With:    s.machine.Devices[m.with.candidates[c.candidate].device].DeviceRef,
		Reached: c.closeness,
	})

	reached := s.match(m, next+1)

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
