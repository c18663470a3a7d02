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
		for slot := range r.keys {
			r.keys[slot] = f.rooms[slot].estimate(r.need, e.bySlot[slot]).key
		}
		r.dirty, r.models = r.dirty[:0], f.models
		for b := range r.blocks {
			r.rescan(b, f.rank)
		}
	} else {
		for slot := range f.changes.since(r.at) {
			r.set(slot, f.rooms[slot].estimate(r.need, e.bySlot[slot]).key, slot >= known)
		}
		r.settle(f.rank)
	}
	r.at = f.changes.end()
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
