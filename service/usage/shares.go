package usage

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// dailyDecay is what a day counts for in the recent average, against the day
// after it. Use fades to half in three days, and to a twentieth in two weeks.
const dailyDecay = 0.8

// Shares has the use that orders namespaces and creators in the line: what is
// held now, plus the average of what was held, in which older days count for less.
//
// A whole day has one weight, so stored readings give the same average after a restart.
//
// It is safe for concurrent use, and its copies are the same shares.
type Shares struct {
	mu                   *sync.Mutex
	namespaces, creators map[string]average
}

// NewShares returns those of a fleet that nobody has used.
func NewShares() Shares { return Shares{&sync.Mutex{}, map[string]average{}, map[string]average{}} }

// An average is one namespace's or one creator's.
type average struct {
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
	update := func(a average) average {
		a.advance(now)
		return average{a.time, a.weighted.addUsed(weighted, 1), a.held.Plus(change)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.namespaces[owner.Namespace] = update(s.namespaces[owner.Namespace])
	s.creators[owner.Creator] = update(s.creators[owner.Creator])
}

// Namespace returns what a namespace holds now and of late. Steady use comes to twice what is held.
func (s Shares) Namespace(name string, now time.Time) fleet.Resources {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.namespaces[name].use(now)
}

// Creator is Namespace for one creator, over all namespaces.
func (s Shares) Creator(name string, now time.Time) fleet.Resources {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.creators[name].use(now)
}

// forgetIdle drops an owner's averages where they have faded to nothing.
func (s Shares) forgetIdle(owner Owner, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.namespaces[owner.Namespace].use(now)) == 0 {
		delete(s.namespaces, owner.Namespace)
	}
	if len(s.creators[owner.Creator].use(now)) == 0 {
		delete(s.creators, owner.Creator)
	}
}

// advance brings an average up to a time, in place.
func (a *average) advance(now time.Time) {
	now = later(now.Round(0), a.time)
	if day, today := DayOf(a.time), DayOf(now); day == today {
		a.weighted = a.weighted.addHeld(a.held, now.Sub(a.time).Seconds())
	} else {
		a.weighted = Seconds{}.addUsed(a.weighted, weightOf(day, today)).addHeld(a.held, weightedSeconds(a.time, now, today))
	}
	a.time = now
}

func (a average) use(now time.Time) fleet.Resources {
	a.weighted = slices.Clone(a.weighted)
	a.advance(now)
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
