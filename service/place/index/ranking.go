package index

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
	// threshold is close to the best key. A node whose rough key is worse is not estimated until it matters.
	threshold key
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
func (x *Index) rankingFor(s *fleet.Shape, rulesKey string, strategy fleet.Strategy) *ranking {
	id := s.Key + rulesKey + string(strategy)
	if r, ok := x.rankings.Get(id); ok {
		return r
	}
	r := &ranking{need: newNeed(s, strategy)}
	if x.rankings.Len() == mostRankings {
		_, old, _ := x.rankings.RemoveOldest()
		r.keys, r.blocks = old.keys, old.blocks
		// A picker that still holds the old ranking will fill it afresh.
		old.keys, old.blocks, old.models = nil, nil, nil
	}
	x.rankings.Add(id, r)
	return r
}

// catchUp redoes the keys of the nodes that have changed.
func (r *ranking) catchUp(x *Index, e *ruleScores) {
	known := len(r.keys)
	r.keys = grown(r.keys, len(x.states))
	r.blocks = grown(r.blocks, (len(r.keys)+blockSize-1)/blockSize)
	if r.models != x.models {
		r.fill(x, e)
	} else {
		for slot := range x.changes.since(r.at) {
			k := r.rough(&x.totals[slot], e.bySlot[slot])
			if k <= r.threshold {
				k = x.summaries[slot].estimate(r.need, e.bySlot[slot]).key
			}
			r.set(slot, k, slot >= known)
		}
	}
	r.at = x.changes.end()
}

func (r *ranking) fill(x *Index, e *ruleScores) {
	keys, totals, ruleScores := r.keys, x.totals[:len(r.keys)], e.bySlot[:len(r.keys)]
	threshold := refusedBit
	for slot := range keys {
		k := r.rough(&totals[slot], ruleScores[slot])
		if k <= threshold {
			k = x.summaries[slot].estimate(r.need, ruleScores[slot]).key
			threshold = min(threshold, k)
		}
		keys[slot] = k
	}
	r.threshold, r.dirty, r.models = threshold, r.dirty[:0], x.models
	for b := range r.blocks {
		r.rescan(b, x.rank)
	}
}

// rough returns a node's rough key, or for a shape that has none a key that is below every threshold.
func (r *ranking) rough(o *freeTotals, s ruleScore) key {
	if r.need.totals == nil {
		return 0
	}
	return o.roughKey(r.need.totals, s)
}

func (r *ranking) set(slot int, k key, isNew bool) {
	r.keys[slot] = k
	if b := &r.blocks[slot/blockSize]; !b.dirty && (isNew || k <= b.key || int(b.slot) == slot) {
		b.dirty = true
		r.dirty = append(r.dirty, slot/blockSize)
	}
}

func (r *ranking) rescanDirty(rank []int32) {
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
