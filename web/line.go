package web

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
)

// A waiter is a request that waits, with where it stands.
type waiter struct {
	*fleet.Reservation
	queue.Standing
}

func (w waiter) url() string { return reservationURL(w.Key, w.CreateRevision) }

// waitersInOrder returns those that match. The line's status can lag behind the
// snapshot, so one that has just come has no position yet, and is last.
func waitersInOrder(snap *ledger.Snapshot, line *queue.Status, matches func(*fleet.Reservation) bool) []waiter {
	var all []waiter
	for r := range snap.Waiters() {
		if matches(r) {
			all = append(all, waiter{r, line.StandingOf(r)})
		}
	}
	slices.SortStableFunc(all, func(a, b waiter) int { return cmp.Or(a.Position, math.MaxInt32) - cmp.Or(b.Position, math.MaxInt32) })
	return all
}

type lineList struct {
	here       address
	namespaces []option
	// waiting and leaving count all that the reader may see, whatever the filters.
	waiting, leaving          int
	waiters                   []waiter
	evicted                   []*fleet.Reservation
	waiterPager, evictedPager pager
}

func (d *Dashboard) linePage(r *http.Request, snap *ledger.Snapshot) (page, error) {
	here, visible := addressOf(r.URL), visibleTo(r.Context())
	search, namespace := strings.ToLower(strings.TrimSpace(here.get("q"))), here.get("namespace")
	v, seen := lineList{here: here}, map[string]bool{namespace: true}
	matches := func(r *fleet.Reservation, count *int) bool {
		if !visible(r.Namespace) {
			return false
		}
		*count++
		seen[r.Namespace] = true
		return (namespace == "" || r.Namespace == namespace) && isNamed(r.Key, search)
	}
	waiters := waitersInOrder(snap, d.config.Backend.Line(), func(r *fleet.Reservation) bool { return matches(r, &v.waiting) })
	evicted := slices.DeleteFunc(slices.Collect(snap.Evicted()), func(r *fleet.Reservation) bool { return !matches(r, &v.leaving) })
	slices.SortStableFunc(evicted, func(a, b *fleet.Reservation) int { return a.Eviction.Since.Compare(b.Eviction.Since) })
	v.waiters, v.waiterPager = pageOf(waiters, here, "page")
	v.evicted, v.evictedPager = pageOf(evicted, here, "leaving")
	v.namespaces = namespaceOptions(seen)
	return page{title: "The line", body: lineView(v)}, nil
}

var causeLabels = map[queue.Cause]string{
	queue.CauseNoRoom:      "No room",
	queue.CauseEarmarked:   "Behind an earmark",
	queue.CauseEvictions:   "Others are leaving",
	queue.CauseQuota:       "Over its quota",
	queue.CauseTooLarge:    "Too few nodes",
	queue.CauseSearchLimit: "Search gave up",
	queue.CausePaused:      "Server paused",
}

// causeBadge warns of a cause that other work's ending may not mend.
func (w waiter) causeBadge() (tone, text string) {
	if w.Cause == queue.CauseTooLarge || w.Cause == queue.CauseSearchLimit || w.Cause == queue.CausePaused {
		tone = "warn"
	}
	return tone, cmp.Or(causeLabels[w.Cause], string(w.Cause))
}

func (w waiter) positionWords() string {
	switch w.Position {
	case 0:
		return "joining the line"
	case 1:
		return "first in line"
	}
	return "number " + number(w.Position) + " in line"
}

// explained reports whether the solver's last refusal bears on the cause.
func (w waiter) explained() bool {
	return w.NoFit != nil && (w.Cause == queue.CauseNoRoom || w.Cause == queue.CauseTooLarge)
}

// whyWords gives the cause, and the gist of the last refusal.
func (w waiter) whyWords() string {
	cause := sentence(queue.Standing{Cause: w.Cause}.Text(nil))
	if !w.explained() {
		return cause
	}
	var gist []string
	if d := w.NoFit.Domain; d != nil {
		gist = append(gist, "the best "+path.Base(d.TopologyKey)+" had room for "+number(d.Room)+" of "+counted(d.Need, "member"))
	} else if w.NoFit.Wanted > 1 {
		gist = append(gist, number(w.NoFit.Fitting)+" of "+counted(w.NoFit.Wanted, "member")+" fitted")
	}
	// The nodes that it does not ask for say nothing of why it waits.
	causes := slices.DeleteFunc(slices.Clone(w.NoFit.Causes), func(c place.CauseCount) bool {
		return c.Cause == fleet.CauseNodeAffinity || c.Cause == fleet.CauseNodeName || c.Cause == fleet.CauseDomain
	})
	for _, c := range causes[:min(len(causes), 2)] {
		gist = append(gist, counted(c.Nodes, "node")+" "+c.Phrase())
	}
	if gist == nil {
		return cause
	}
	return cause + " When last tried: " + strings.Join(gist, "; ") + "."
}

func (w waiter) timeWords() string {
	return "It has waited " + span(time.Since(w.Created)) + ". " + w.startWords()
}

// startWords says until when it waits.
func (w waiter) startWords() string {
	if w.Start.IsZero() {
		return "No start can be estimated from time limits."
	}
	return "Time limits put its start at " + minuteStamp(w.Start) + ", " + dueWords(w.Start) + "."
}

// requestWords gives "By ann · priority 5 · runs for 8 h".
func requestWords(r *fleet.Reservation) string {
	parts := []string{"By " + cmp.Or(r.Creator, "an unnamed caller")}
	if r.Workload.Priority != 0 {
		parts = append(parts, "priority "+number(int(r.Workload.Priority)))
	}
	if r.Waiting != nil && r.Waiting.Preempt {
		parts = append(parts, "may preempt")
	}
	if r.TimeLimit > 0 {
		parts = append(parts, "limit "+span(r.TimeLimit))
	}
	return strings.Join(parts, " · ")
}

var evictionTexts = map[fleet.EvictionReason]string{
	fleet.EvictionPreempted:  "a request of higher priority needs its room",
	fleet.EvictionReclaimed:  "it borrows what another team is guaranteed, and that team needs it",
	fleet.EvictionPressure:   "it is reclaimable, and its node can no longer lend that much",
	fleet.EvictionDrained:    "its node is being drained",
	fleet.EvictionMoved:      "a repacking plan moves it",
	fleet.EvictionIncomplete: "only some of its pods could be bound",
	fleet.EvictionOverdue:    "its time limit has passed",
}

func evictionWords(e *fleet.Eviction) string {
	return cmp.Or(evictionTexts[e.Reason], string(e.Reason))
}

// demandWords does not say "moved" or "drained" of work that is still there.
func demandWords(r *fleet.Reservation) string {
	if r.MustLeave() {
		return "asked to leave"
	}
	return "asked to move"
}

// evictedWords names the members that are asked to move. It is empty where all must leave, or there is only one.
func evictedWords(r *fleet.Reservation) string {
	const shown = 8
	if r.MustLeave() || len(r.Members) == 1 {
		return ""
	}
	runs := convert.Map(rankRuns(r.EvictedMembers()), func(run rankRun) string { return run.text })
	if len(runs) > shown {
		runs = append(runs[:shown], "…")
	}
	return "It concerns " + number(len(r.Eviction.Members)) + " of " + counted(len(r.Members), "member") + ": " + strings.Join(runs, ", ") + "."
}

// namesBeneficiary reports whether an eviction is for a waiter that the reader may know of.
func namesBeneficiary(ctx context.Context, e *fleet.Eviction) bool {
	return e.ForUID != "" && visibleTo(ctx)(e.For.Namespace)
}

// An occupant is a reservation on the nodes of an earmark.
type occupant struct {
	*fleet.Reservation
	// inPlace is set where it has the very CPUs or devices that are earmarked.
	inPlace bool
	// end is zero without a time limit.
	end time.Time
}

// backfills reports that it took the waiter's place while that waited, and will have left in time.
func (o occupant) backfills(w waiter) bool {
	return o.inPlace && o.Started.After(w.Created) && !o.end.IsZero() && !o.end.After(w.Start)
}

// occupantsOf lists those in the earmark's place first, and of those the last to leave first.
func occupantsOf(ctx context.Context, snap *ledger.Snapshot, e *queue.Earmark) []occupant {
	inPlace := map[fleet.Key]bool{}
	for _, name := range e.Nodes() {
		n := snap.Snapshot.Node(name)
		if n == nil {
			continue
		}
		holders := e.Holders(n)
		for _, m := range n.Members {
			inPlace[m.Owner] = inPlace[m.Owner] || slices.Contains(holders, m)
		}
	}
	var all []occupant
	for key, holds := range inPlace {
		if r := snap.Reservation(key); r != nil && visibleTo(ctx)(key.Namespace) {
			all = append(all, occupant{r, holds, r.End(time.Now())})
		}
	}
	slices.SortFunc(all, func(a, b occupant) int {
		return cmp.Or(trueFirst(a.inPlace, b.inPlace), trueFirst(a.end.IsZero(), b.end.IsZero()), b.end.Compare(a.end), a.Compare(b.Key))
	})
	return all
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
