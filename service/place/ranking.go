package place

import "github.com/topoplace/topoplace/service/fleet"

const (
	// mostRankings bounds the shapes whose keys are kept, at 8 bytes a node each.
	mostRankings = 512
	blockSize    = 64
)

// A ranking is every node's key for one shape under one set of node rules,
// with the best of each block of slots, so that the best of all is found
// without reading them all.
type ranking struct {
	need   *need
	keys   []key
	blocks []block
	// dirty lists the blocks whose best may be out of date.
	dirty []int
	// bar is about the best key. A node whose rough key is worse is not estimated until it matters.
	bar key
	// at is the position in the change log that keys reflects, under these models.
	at     int
	models *models
}

type block struct {
	key   key
	slot  int32
	dirty bool
}

// rankingFor returns the ranking of a shape, reusing the memory of the one that it displaces.
func (f *Fleet) rankingFor(s *fleet.Shape, rulesKey string, strategy fleet.Strategy) *ranking {
	id := s.Key + rulesKey + string(strategy)
	r, ok := f.rankings.get(id)
	if !ok {
		r = &ranking{need: newNeed(s, strategy)}
		if old, evicted := f.rankings.makeRoom(mostRankings); evicted {
			// Whoever still holds the old one will fill it afresh.
			r.keys, r.blocks, old.keys, old.blocks, old.models = old.keys, old.blocks, nil, nil, nil
		}
		f.rankings.put(id, r)
	}
	return r
}

// catchUp redoes the keys of the nodes that have changed.
func (r *ranking) catchUp(f *Fleet, e *eligibility) {
	known := len(r.keys)
	r.keys = grown(r.keys, len(f.states))
	r.blocks = grown(r.blocks, (len(r.keys)+blockSize-1)/blockSize)
	if r.models != f.models {
		r.fill(f, e)
	} else {
		for slot := range f.changes.since(r.at) {
			k := r.rough(&f.outlines[slot], e.bySlot[slot])
			if k <= r.bar {
				k = f.rooms[slot].estimate(r.need, e.bySlot[slot]).key
			}
			r.set(slot, k, slot >= known)
		}
	}
	r.at = f.changes.end()
}

func (r *ranking) fill(f *Fleet, e *eligibility) {
	keys, outlines, standings := r.keys, f.outlines[:len(r.keys)], e.bySlot[:len(r.keys)]
	bar := refusedBit
	for slot := range keys {
		k := r.rough(&outlines[slot], standings[slot])
		if k <= bar {
			k = f.rooms[slot].estimate(r.need, standings[slot]).key
			bar = min(bar, k)
		}
		keys[slot] = k
	}
	r.bar, r.dirty, r.models = bar, r.dirty[:0], f.models
	for b := range r.blocks {
		r.rescan(b, f.rank)
	}
}

// rough returns a node's rough key, or for a shape that has none a key that is below every bar.
func (r *ranking) rough(o *outline, s standing) key {
	if r.need.outline == nil {
		return 0
	}
	return o.roughKey(r.need.outline, s)
}

func (r *ranking) set(slot int, k key, isNew bool) {
	r.keys[slot] = k
	if b := &r.blocks[slot/blockSize]; !b.dirty && (isNew || k <= b.key || int(b.slot) == slot) {
		b.dirty = true
		r.dirty = append(r.dirty, slot/blockSize)
	}
}

func (r *ranking) settle(rank []int32) {
	for _, b := range r.dirty {
		r.rescan(b, rank)
	}
	r.dirty = r.dirty[:0]
}

func (r *ranking) rescan(b int, rank []int32) {
	first := b * blockSize
	best := block{key: noNode, slot: int32(first)}
	for i, k := range r.keys[first:min(first+blockSize, len(r.keys))] {
		if k < best.key || k == best.key && rank[first+i] < rank[best.slot] {
			best.key, best.slot = k, int32(first+i)
		}
	}
	r.blocks[b] = best
}
