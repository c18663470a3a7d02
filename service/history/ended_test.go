package history_test

import (
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func endedPages(r *Rig, filter history.ReservationFilter, since time.Time, size int, between string) string {
	var pages []string
	for ask := (history.PageRequest{Size: size}); ; between = "" {
		page := Must(r.ListWithEnded(r.Ctx, filter, since, ask))
		pages, ask.Token = append(pages, names(page)), page.NextToken
		if ask.Token == "" {
			return strings.Join(pages, " ")
		}
		if between != "" {
			r.Run(between)
		}
	}
}

func TestEndedReservationsFollowTheLiveOnes(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve z | cpu=1\nreserve y | cpu=1\nreserve x | cpu=1\nrelease z\ncheckpoint")
	since := time.Now()
	r.Run("release y\nreserve w | cpu=1\nrestart")
	all := history.ReservationFilter{}
	Equal(t, "pages of one", endedPages(r, all, time.Time{}, 1, ""), "[w] [x] [z] [y]")
	Equal(t, "since a time", endedPages(r, all, since, 0, ""), "[w x y]")
	Equal(t, "another namespace", endedPages(r, history.ReservationFilter{Namespace: "other"}, time.Time{}, 0, ""), "[]")
	Equal(t, "with a release between pages", endedPages(r, all, time.Time{}, 3, "release x"), "[w x z] [y]")
}

func TestEndedReservationsOutlastTheWindowOfRecentOnes(t *testing.T) {
	r := New(t)
	r.Run("node a1\nreserve old | cpu=1\nrelease old" + strings.Repeat("\nupdate a1 | label=rack:b\nupdate a1 | label=rack:c", 2050))
	Equal(t, "the recent ones", names(Must(r.ListReservations(r.Ctx, history.ReservationFilter{IncludeEnded: true}, history.PageRequest{}))), "[]")
	Equal(t, "all that are kept", endedPages(r, history.ReservationFilter{}, time.Time{}, 0, ""), "[old]")
}

func TestAListOfEndedReservationsSaysWhereHistoryStarts(t *testing.T) {
	r := NewWith(t, api.BackendOptions{Ledger: ledger.Options{Options: journal.Options{Events: journal.Retention{Bytes: 32 << 10}}}})
	r.Run("node a1 a2\nreserve old | cpu=1\nrelease old")
	r.Churn(320)
	since := time.Now()
	r.Options.Ledger.Events.Bytes = 0 // Nothing more is dropped while the test reads.
	r.Run("restart\nreserve new | cpu=1\nrelease new")
	all := Must(r.ListWithEnded(r.Ctx, history.ReservationFilter{}, time.Time{}, history.PageRequest{}))
	Equal(t, "has old, ends in new, and says that it is not whole",
		[3]bool{strings.Contains(names(all), "old"), strings.HasSuffix(names(all), "new]"), !all.KeptSince.IsZero()}, [3]bool{false, true, true})
	recent := Must(r.ListWithEnded(r.Ctx, history.ReservationFilter{}, since, history.PageRequest{}))
	Equal(t, "a list of what is kept is whole", recent.KeptSince.IsZero(), true)
}
