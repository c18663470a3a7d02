package queue

import (
	"cmp"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/quota"
)

// A lane is the waiters of one creator in one namespace, in their order. They
// have the same shares, so the line is a merge of its lanes.
type lane struct {
	laneKey
	waiters []*waiter
	// unvisited is the rest of them, during a walk.
	unvisited []*waiter
	account   quota.Account
	// share is the namespace's, over its weight.
	share, creatorShare float64
}

type laneKey struct{ namespace, creator string }

// compareWaiters orders two waiters by priority, and then puts first those that
// have a locked earmark or have waited long. Those go by age alone, so that none starves.
func compareWaiters(a, b *waiter) int {
	order := cmp.Or(cmp.Compare(b.priority, a.priority), trueFirst(a.locked, b.locked), trueFirst(a.senior, b.senior))
	if order == 0 && (a.locked || a.senior) {
		return cmp.Compare(a.CreateRevision, b.CreateRevision)
	}
	return order
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// compareInLane lets a user's own priorities count in full among their own requests.
func compareInLane(a, b *waiter) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(b.Workload.Priority, a.Workload.Priority),
		compareWaiters(a, b), cmp.Compare(a.CreateRevision, b.CreateRevision))
}

func compareLanes(a, b *lane) int {
	x, y := a.unvisited[0], b.unvisited[0]
	return cmp.Or(compareWaiters(x, y), cmp.Compare(a.share, b.share), cmp.Compare(a.creatorShare, b.creatorShare),
		cmp.Compare(x.CreateRevision, y.CreateRevision))
}

// sortLanes puts each lane in order. Most are already, which costs little.
func (w *walk) sortLanes() []*lane {
	for _, l := range w.lanes {
		w.measureShares(l)
		for _, each := range l.waiters {
			each.priority = l.account.Priority(each.Workload.Priority, each.ByUser)
			each.senior = w.now.Sub(each.Created) >= w.options.Seniority
		}
		slices.SortFunc(l.waiters, compareInLane)
		l.unvisited = l.waiters
	}
	return slices.Collect(maps.Values(w.lanes))
}

func (w *walk) measureShares(l *lane) {
	l.account = w.world.Account(l.namespace)
	l.share = quota.Share(w.world.NamespaceUse(l.namespace), w.totals) / float64(l.account.Weight())
	l.creatorShare = quota.Share(w.world.CreatorUse(l.creator), w.totals)
}

// A turn is what became of a waiter that was visited.
type turn int

const (
	waits turn = iota
	started
	// passedOver leaves it in its lane, for a later round.
	passedOver
)

// inOrder visits the waiters of some lanes, first in line first, and leaves in
// the lanes those that are passed over. A start changes the shares, and so the order of the rest.
func (w *walk) inOrder(lanes []*lane, visit func(*waiter) turn) {
	left := slices.DeleteFunc(slices.Clone(lanes), func(l *lane) bool { return len(l.unvisited) == 0 })
	slices.SortFunc(left, compareLanes)
	later := map[*lane][]*waiter{}
	for len(left) > 0 && !w.aborted {
		first := left[0]
		next := first.unvisited[0]
		first.unvisited = first.unvisited[1:]
		if len(first.unvisited) == 0 {
			left = left[1:]
		} else if len(left) > 1 && compareLanes(left[1], first) < 0 {
			at, _ := slices.BinarySearchFunc(left[1:], first, compareLanes)
			copy(left, left[1:at+1])
			left[at] = first
		}
		switch visit(next) {
		case passedOver:
			later[first] = append(later[first], next)
		case started:
			for _, l := range w.lanes {
				if l.namespace == first.namespace || l.creator == first.creator {
					w.measureShares(l)
				}
			}
			slices.SortFunc(left, compareLanes)
		case waits:
		}
	}
	for l, waiters := range later {
		l.unvisited = waiters
	}
}
