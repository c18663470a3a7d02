// Package usage counts resource-seconds by namespace, creator and UTC day, and
// works out the recent use that fair shares rest on.
//
// It does no I/O and reads no clock.
//
// What is held stays the same between two changes, so only changes are recorded.
// Each one rewrites its owner's Reading for that day. The time after a reading,
// be it days without a change or with the server down, follows from what it says
// is held. With 4 GPUs taken on Monday at 18:00 and given back on Thursday at 06:00:
//
//	Time            Used that day   Held
//	Monday 18:00    nothing         4 GPUs    Monday has 24 GPU-hours, Tuesday and Wednesday 96 each.
//	Thursday 06:00  24 GPU-hours    nothing
package usage

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// KeptMonths is how long usage is kept.
const KeptMonths = 13

// Day is a UTC day, counted from 1970-01-01.
type Day int32

const secondsPerDay = 24 * 60 * 60

// DayOf returns the day of a time.
func DayOf(t time.Time) Day { return Day(math.Floor(float64(t.Unix()) / secondsPerDay)) }

// ParseDay reads "2026-11-01".
func ParseDay(text string) (Day, error) {
	t, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return 0, fmt.Errorf("%.32q is not a day, such as 2026-11-01", text)
	}
	return DayOf(t), nil
}

// Start returns the day's midnight.
func (d Day) Start() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

func (d Day) String() string { return d.Start().Format(time.DateOnly) }

// OldestKept returns the first day that is still kept at a time. It is the first of a month, so that months stay whole.
func OldestKept(now time.Time) Day {
	year, month, _ := now.UTC().Date()
	return DayOf(time.Date(year, month-KeptMonths, 1, 0, 0, 0, 0, time.UTC))
}

// Owner is whom use is counted against.
type Owner struct{ Namespace, Creator string }

func (o Owner) compare(other Owner) int {
	return cmp.Or(strings.Compare(o.Namespace, other.Namespace), strings.Compare(o.Creator, other.Creator))
}

// Amount is a quantity of a resource, in the unit of fleet.Amount, times seconds.
// A day of a large fleet's memory would overflow an integer.
type Amount struct {
	Resource string
	Value    float64
}

// Seconds is a list of amounts, sorted by resource.
type Seconds []Amount

// add changes s in place, as append does.
func (s Seconds) add(resource string, value float64) Seconds {
	at, found := slices.BinarySearchFunc(s, resource, func(a Amount, name string) int { return strings.Compare(a.Resource, name) })
	switch {
	case found:
		s[at].Value += value
	case value != 0:
		return slices.Insert(s, at, Amount{resource, value})
	}
	return s
}

func (s Seconds) addHeld(held fleet.Resources, seconds float64) Seconds {
	for _, amount := range held {
		s = s.add(amount.Resource, float64(amount.Value)*seconds)
	}
	return s
}

func (s Seconds) addUsed(used Seconds, weight float64) Seconds {
	s = slices.Grow(s, max(0, len(used)-len(s)))
	for _, amount := range used {
		s = s.add(amount.Resource, amount.Value*weight)
	}
	return s
}

// Reading is an owner's use as of its last change on one day. It is immutable.
type Reading struct {
	Owner
	Time time.Time
	// Used is from that day's midnight until Time.
	Used Seconds
	// Held is from Time until the day of the owner's next reading starts, or until now.
	Held fleet.Resources
}

// Day returns the day that the reading is of.
func (r *Reading) Day() Day { return DayOf(r.Time) }

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
