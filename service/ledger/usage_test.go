package ledger_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/service/quota"
	"github.com/topoplace/topoplace/service/usage"
)

type usageCell struct {
	usage.Group
	Resource string
}

// usageTwin counts what a rig's reservations hold while the test lets time pass.
type usageTwin map[usageCell]float64

// pass is given a function that makes time pass, and changes no reservation meanwhile.
func (twin usageTwin) pass(r *Rig, wait func()) {
	s, start := Must(r.Snapshot(r.Ctx)), time.Now()
	wait()
	for from := start; from.Before(time.Now()); {
		day := usage.DayOf(from)
		span := min(time.Since(from), (day + 1).Start().Sub(from))
		for x := range s.Reservations() {
			for _, held := range quota.Charge(x, x.Members) {
				group := usage.Group{Day: day, Owner: usage.Owner{Namespace: x.Namespace, Creator: x.Creator}}
				twin[usageCell{group, held.Resource}] += float64(held.Value) * span.Seconds()
			}
		}
		from = from.Add(span)
	}
}

func (twin usageTwin) check(r *Rig, when string) {
	r.T.Helper()
	got := usageTwin{}
	for _, row := range Must(Must(r.Usage(r.Ctx)).Report(usage.Query{Until: math.MaxInt32, ByNamespace: true, ByCreator: true, ByDay: true})) {
		for _, used := range row.Used {
			got[usageCell{row.Group, used.Resource}] = used.Value
		}
	}
	oldest := usage.OldestKept(time.Now())
	gone := cmpopts.IgnoreMapEntries(func(cell usageCell, _ float64) bool { return cell.Day < oldest })
	if diff := gocmp.Diff(twin, got, gone, cmpopts.EquateApprox(1e-9, 0)); diff != "" {
		r.T.Fatalf("%s (-held +counted):\n%s", when, diff)
	}
}

func recentUse(r *Rig) (use string) {
	r.OK(r.Read(r.Ctx, func(s *ledger.State) error {
		use = fmt.Sprint(s.Shares().Namespace("default", time.Now()).Get("cpu"), s.Shares().Creator("bob", time.Now()).Get("cpu"))
		return nil
	}))
	return use
}

// Over two years the server is stopped, taken over and restored from backups, and keeps next to no history.
func TestUsageIsWhatWasHeld(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r, standby := NewWith(t, keeping(journal.Retention{Bytes: 8 << 10})), &journal.State{}
		random, twin := fleettest.Rand(1), usageTwin{}
		for step := range 240 {
			line := RandomCall(random)
			if strings.HasPrefix(line, "reserve") && random.IntN(2) == 0 {
				line += " as=bob"
			}
			_, _ = r.Call(line)
			twin.pass(r, func() { time.Sleep(time.Duration(random.Int64N(int64(time.Second)))) })
			if step%10 != 9 {
				continue
			}
			before := recentUse(r)
			switch step / 10 % 3 {
			case 0:
				r.OK(r.Close())
				r.OK(standby.Follow(r.Ctx, r.Disk))
				r.Restart()
			case 1:
				takeOver(r, standby)
			case 2:
				r.Run("restore\nresume")
			}
			Equal(t, "recent use", recentUse(r), before)
			twin.pass(r, func() {
				r.Stop()
				time.Sleep(time.Duration(random.Int64N(int64(60 * 24 * time.Hour))))
				r.Start()
			})
			if step%40 == 39 {
				twin.check(r, fmt.Sprint("after step ", step))
			}
		}
		r.Run("verify =>")
	})
}

func TestOldUsageLeavesTheStore(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		stored := func(r *Rig) (n int) {
			var state journal.State
			r.OK(state.Follow(r.Ctx, r.TakeBackup()))
			for range journal.All[journal.Usage](&state) {
				n++
			}
			return n
		}
		r := New(t)
		r.Run("node a1\nreserve lab/ended | cpu=2\nreserve web/running | cpu=2\nrelease lab/ended\ncheckpoint")
		Equal(t, "readings", stored(r), 2)
		r.Stop()
		time.Sleep(15 * 31 * 24 * time.Hour)
		r.Start()
		r.Run("node a2\ncheckpoint")
		Equal(t, "readings after 15 months", stored(r), 1)
	})
}

// Nobody holds anything when the room comes free, and the older request is from the one who has used more.
func TestRecentUseOrdersTheLineAcrossARestart(t *testing.T) {
	t.Parallel()
	for name, script := range map[string]string{
		"by namespace": "reserve lab/older | cpu=32 | wait as=carol\nreserve web/newer | cpu=32 | wait as=carol",
		"by creator":   "reserve ops/older | cpu=32 | wait as=bob\nreserve web/newer | cpu=32 | wait as=carol",
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := New(t)
				r.Run("node a1\nreserve lab/past | cpu=32 | as=bob")
				r.Stop()
				time.Sleep(24 * time.Hour)
				r.Start()
				r.Run("release lab/past\nupdate a1 | | cordon\n" + script + "\nrestart\nupdate a1 | | uncordon\nuntil get web/newer => active 0@a1")
			})
		})
	}
}
