package history_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func nodePage(r *Rig, size int, token string) (history.Page[ledger.Node], error) {
	return r.ListNodes(r.Ctx, fleet.Selector{}, history.PageRequest{Size: size, Token: token})
}

func reservationPage(r *Rig, size int, token string) (history.Page[*fleet.Reservation], error) {
	return r.ListReservations(r.Ctx, history.ReservationFilter{}, history.PageRequest{Size: size, Token: token})
}

func names(page history.Page[*fleet.Reservation]) string {
	return fmt.Sprint(convert.Map(page.Items, func(r *fleet.Reservation) string { return r.Name }))
}

func TestEveryPageReadsTheRevisionOfTheFirst(t *testing.T) {
	r := New(t)
	r.Run("node a1 a2\nreserve c | cpu=2\nreserve b | cpu=2\nreserve a | cpu=2")
	reservations, nodes := Must(reservationPage(r, 1, "")), Must(nodePage(r, 1, ""))
	r.Run("release b\nreserve bb | cpu=2\nnode a3")
	second := Must(reservationPage(r, 0, reservations.NextToken))
	Equal(t, "the second page", names(second)+second.NextToken, "[b c]")
	Equal(t, "its revision", second.Revision, reservations.Revision)
	Equal(t, "nodes on the second page", len(Must(nodePage(r, 0, nodes.NextToken)).Items), 1)
}

func TestATokenOutlastsARestartOnlyIfNothingHasChanged(t *testing.T) {
	r := New(t)
	r.Run("node a1 a2")
	token := Must(nodePage(r, 1, "")).NextToken
	r.Restart()
	Equal(t, "the second page", Must(nodePage(r, 1, token)).Items[0].Name, "a2")
	r.Run("node a3\nrestart")
	r.Refused(ErrorOf(nodePage(r, 1, token)), ledger.ReasonCompacted)
	r.Run("restore")
	r.Refused(ErrorOf(nodePage(r, 1, token)), ledger.ReasonWrongEpoch)
}

func TestAReaderWithManyListsLosesOnlyItsOwn(t *testing.T) {
	r := New(t)
	r.Run("node a1 a2")
	open := func(reader string) string {
		return Must(r.ListNodes(r.Ctx, fleet.Selector{}, history.PageRequest{Size: 1, Reader: reader})).NextToken
	}
	others, first, last := open("other"), open("busy"), ""
	for range 200 {
		last = open("busy")
	}
	r.Run("node a3")
	Equal(t, "the other's second page", len(Must(nodePage(r, 0, others)).Items), 1)
	Equal(t, "the busy reader's last list", len(Must(nodePage(r, 0, last)).Items), 1)
	r.Refused(ErrorOf(nodePage(r, 0, first)), ledger.ReasonCompacted)
}

func TestABadPageRequestNamesItsField(t *testing.T) {
	r := New(t)
	r.Run("node a1 a2")
	for _, tc := range []struct {
		name, token, field string
		size               int
	}{
		{"another list's token", Must(nodePage(r, 1, "")).NextToken, "pageToken", 0},
		{"no token at all", "!", "pageToken", 0},
		{"a negative size", "", "pageSize", -1},
	} {
		err := ErrorOf(reservationPage(r, tc.size, tc.token))
		if invalid, ok := errors.AsType[*fleet.FieldError](err); !ok || invalid.Field != tc.field {
			t.Errorf("%s: got %v, want an error about %s", tc.name, err, tc.field)
		}
	}
}

func TestATokensLifetime(t *testing.T) {
	for _, tc := range []struct {
		name string
		// pagesRead is how many of the list's three pages are read before the wait.
		pagesRead int
		wait      time.Duration
		want      ledger.Reason
	}{
		{"an unfinished list waits for minutes", 1, 4 * time.Minute, ""},
		{"but not for ever", 1, 6 * time.Minute, ledger.ReasonCompacted},
		{"each page starts the wait anew", 2, 4 * time.Minute, ""},
		{"the last page can be read again", 3, 10 * time.Second, ""},
		{"but not for long", 3, time.Minute, ledger.ReasonCompacted},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := New(t)
				r.Run("node a1 a2 a3")
				token, another := Must(nodePage(r, 1, "")).NextToken, Must(nodePage(r, 1, "")).NextToken
				r.Run("node b1")
				Equal(t, "another list's end", Must(nodePage(r, 0, another)).NextToken, "")
				for range tc.pagesRead - 1 {
					time.Sleep(2 * time.Minute)
					if next := Must(nodePage(r, 1, token)).NextToken; next != "" {
						token = next
					}
				}
				time.Sleep(tc.wait)
				Equal(t, "the refusal", ledger.ReasonOf(ErrorOf(nodePage(r, 1, token))), tc.want)
			})
		})
	}
}

func TestPagesOfLargeGangsEndEarly(t *testing.T) {
	t.Parallel()
	r := New(t)
	r.Run("node a1 a2 a3 a4 a5 a6 a7 a8")
	const size = history.MaxPageMembers/3 + 1
	for _, name := range []string{"a", "b", "c"} {
		r.Run(fmt.Sprintf("reserve %s | %dx memory=1Mi", name, size))
	}
	r.Run("list => a b / c")
	r.Run(fmt.Sprintf("resize a | count=%d\nrelease a", size+1))
	first := Must(r.ReservationHistory(r.Ctx, Ref("a"), history.PageRequest{}))
	Equal(t, "events on the first page", len(first.Items), 2)
	Equal(t, "events on the second", len(Must(r.ReservationHistory(r.Ctx, Ref("a"), history.PageRequest{Token: first.NextToken})).Items), 1)
}
