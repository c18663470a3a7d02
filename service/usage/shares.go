package usage

import (
	"math"
	"time"

	"github.com/google/btree"

	"github.com/topoplace/topoplace/service/fleet"
)

// dailyDecay is what a day counts for in the recent average, against the day
// after it. Use fades to half in three days, and to a twentieth in two weeks.
const dailyDecay = 0.8

// Shares has the use that orders namespaces and creators in the line: what is
// held now, plus the average of what was held, in which older days count for less.
//
// A whole day has one weight, so stored readings give the same average after a restart.
type Shares struct{ namespaces, creators *btree.BTreeG[*average] }

// NewShares returns those of a fleet that nobody has used.
func NewShares() Shares {
	byName := func(a, b *average) bool { return a.name < b.name }
	return Shares{btree.NewG(treeDegree, byName), btree.NewG(treeDegree, byName)}
}

// An average is one namespace's or one creator's. It is immutable.
type average struct {
	name string
	time time.Time
	// weighted is all use until time, whose own day has the weight 1.
	weighted Seconds
	held     fleet.Resources
}

// Add changes what an owner holds. Negative amounts give back.
func (s Shares) Add(owner Owner, change fleet.Resources, now time.Time) {
	s.add(owner, nil, change, now)
}

func (s Shares) add(owner Owner, weighted Seconds, change fleet.Resources, now time.Time) {
	update := func(tree *btree.BTreeG[*average], name string) {
		next := averageAt(tree, name, now)
		next.weighted, next.held = next.weighted.addUsed(weighted, 1), next.held.Plus(change)
		tree.ReplaceOrInsert(next)
	}
	update(s.namespaces, owner.Namespace)
	update(s.creators, owner.Creator)
}

// Namespace returns what a namespace holds now and of late. Steady use comes to twice what is held.
func (s Shares) Namespace(name string, now time.Time) fleet.Resources {
	return averageAt(s.namespaces, name, now).use()
}

// Creator is Namespace for one creator, over all namespaces.
func (s Shares) Creator(name string, now time.Time) fleet.Resources {
	return averageAt(s.creators, name, now).use()
}

// forgetIdle drops an owner's averages where they have faded to nothing.
func (s Shares) forgetIdle(owner Owner, now time.Time) {
	if len(s.Namespace(owner.Namespace, now)) == 0 {
		s.namespaces.Delete(&average{name: owner.Namespace})
	}
	if len(s.Creator(owner.Creator, now)) == 0 {
		s.creators.Delete(&average{name: owner.Creator})
	}
}

// averageAt returns a copy of an average, brought up to a time.
func averageAt(tree *btree.BTreeG[*average], name string, now time.Time) *average {
	next := &average{name: name, time: now.Round(0)}
	if last, found := tree.Get(next); found {
		next.time, next.held = later(next.time, last.time), last.held
		today := DayOf(next.time)
		next.weighted = next.weighted.addUsed(last.weighted, weightOf(DayOf(last.time), today)).addHeld(last.held, weightedSeconds(last.time, next.time, today))
	}
	return next
}

func (a *average) use() fleet.Resources {
	all := weightUntil(a.time, DayOf(a.time))
	recent := make(fleet.Resources, len(a.weighted))
	for i, amount := range a.weighted {
		recent[i] = fleet.Amount{Resource: amount.Resource, Value: int64(math.Round(amount.Value / all))}
	}
	return a.held.Plus(recent)
}

func weightOf(day, today Day) float64 { return math.Pow(dailyDecay, float64(max(0, today-day))) }

// weightUntil sums the weights of all the seconds that there have ever been before a time.
func weightUntil(t time.Time, today Day) float64 {
	const earlierDays = secondsPerDay * dailyDecay / (1 - dailyDecay)
	day := DayOf(t)
	return weightOf(day, today) * (earlierDays + t.Sub(day.Start()).Seconds())
}

func weightedSeconds(from, to time.Time, today Day) float64 {
	if !from.Before(to) {
		return 0
	}
	return weightUntil(to, today) - weightUntil(from, today)
}
