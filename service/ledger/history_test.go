package ledger

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store/bolt"
)

func TestNodeVersions(t *testing.T) {
	r := newRig(t, Options{})
	first := r.report("a1", report("cpu=4 memory=8Gi gpu=2", "rack=a"))
	r.nodes("other")
	r.report("a1", report("cpu=4 memory=8Gi gpu=1", "rack=a"))
	last := r.update("a1", NodeUpdate{SetLabels: fleettest.Labels("rack=b"), Cordoned: new(true)}).Revision
	must(r.DeleteNode(r.ctx, Caller{Name: "bob"}, "a1", false))
	r.restart()

	var got []string
	for ask := (PageRequest{Size: 3}); ; {
		page := must(r.NodeVersions(r.ctx, "a1", ask))
		for _, v := range page.Items {
			got = append(got, fmt.Sprint(v.Revision, " ", v.Actor, " ", v.Deleted, convert.Map(v.Changes, func(c NodeChange) string { return c.Subject })))
		}
		if ask.Token = page.NextToken; ask.Token == "" {
			break
		}
	}
	equal(t, "versions", strings.Join(got, "\n"), `5 bob true []
4 alice false [cordoned label rack]
3 alice false [allocatable nvidia.com/gpu device nvidia.com/gpu=gpu1]
1 alice false [node]`)
	equal(t, "comparison", must(r.CompareNode(r.ctx, "a1", first, last))[1], NodeChange{"label rack", "a", "b"})
	r.refused(errorOf(r.NodeVersions(r.ctx, "never", PageRequest{})), ReasonNotFound)
	r.refused(errorOf(r.GetNode(r.ctx, "other", first)), ReasonNotFound)
	r.refused(errorOf(r.GetNode(r.ctx, "other", 99)), ReasonCompacted)
}

func TestReservationHistoryAndTimes(t *testing.T) {
	r := newRig(t, Options{})
	r.refused(errorOf(r.RevisionAt(r.ctx, time.Now())), ReasonNotFound)
	r.nodes("a1")
	r.reserve("job", "cpu=4", ttl(time.Hour))
	confirmed, then := must(r.Confirm(r.ctx, alice, ref("job"))), time.Now()
	r.reserve("other", "cpu=4")
	r.release("job")
	r.nodes("a2")
	spelt := func(events []Event, err error) string {
		return strings.Join(convert.Map(must(events, err), spell), ", ")
	}
	equal(t, "history", spelt(r.ReservationHistory(r.ctx, key("job"), 0)), "added job reserved, modified job confirmed, deleted job released")
	equal(t, "the node's last two", spelt(r.NodeEvents(r.ctx, "a1", 2)), "added other reserved, deleted job released")
	equal(t, "revision then", must(r.RevisionAt(r.ctx, then)), confirmed.Revision)
	equal(t, "revision at present", must(r.RevisionAt(r.ctx, time.Now())), r.revision())
	r.refused(errorOf(r.ReservationHistory(r.ctx, key("never"), 0)), ReasonNotFound)
}

// churn reserves and releases from several goroutines.
func (r *rig) churn(cycles int) {
	const clients = 32
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			name := fmt.Sprint("churn-", client)
			for range cycles / clients {
				must(r.try(name, "cpu=1"))
				must(r.Release(r.ctx, alice, ref(name)))
			}
		})
	}
	running.Wait()
}

func TestChurnKeepsTheFileLevelAndTheInventory(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{Events: Retention{Bytes: 256 << 10}})
	first := r.report("a1", report(twoSockets, "rack=old"))
	r.nodes("a1", "a2")
	old := r.reserve("old", "cpu=2")
	size := func() int64 { return must(os.Stat(filepath.Join(r.dir, bolt.FileName))).Size() }
	r.churn(1000)
	early := size()
	r.churn(4500)
	// The file grows in steps of a mebibyte, and uncompacted this churn would take three.
	if late := size(); late > early+1<<20+64<<10 {
		t.Errorf("the file grew from %d to %d bytes", early, late)
	}
	r.restart()
	equal(t, "the oldest reservation", r.get("old").UID, old.UID)
	equal(t, "its history", len(must(r.ReservationHistory(r.ctx, key("old"), 0))), 0)
	r.refused(errorOf(r.events(old.Revision, WatchRequest{})), ReasonCompacted)
	r.refused(errorOf(r.RevisionAt(r.ctx, old.Created)), ReasonCompacted)
	oldest := must(r.Status(r.ctx)).Compacted
	equal(t, "events since the oldest revision", int64(len(must(r.events(oldest, WatchRequest{})))), r.revision()-oldest)

	past := must(r.GetNode(r.ctx, "a1", first))
	equal(t, "the first inventory", fmt.Sprint(past.Labels, past.MembersCompacted), "map[rack:old] true")
}

func TestAgeCompactsHistoryAndUnusedHardware(t *testing.T) {
	r := newRig(t, Options{Inventory: Retention{Age: time.Nanosecond}})
	first := r.report("a1", report("cpu=4 memory=8Gi", ""))
	r.reserve("job", "cpu=2")
	last := r.report("a1", report("cpu=8 memory=8Gi", ""))
	r.eventually("compaction", func() bool {
		return r.count(tableInventory, 0) == 0 && r.count(tableCurrent, byte(stored.Kind_KIND_HARDWARE)) == 1
	})
	r.restart()
	equal(t, "CPUs", r.node("a1").Machine.Online.Len(), 8)
	r.refused(errorOf(r.GetNode(r.ctx, "a1", first)), ReasonCompacted)
	equal(t, "the version that is left", must(r.NodeVersions(r.ctx, "a1", PageRequest{})).Items[0].Revision, last)
	equal(t, "reservation events", len(must(r.ReservationHistory(r.ctx, key("job"), 0))), 1)

	r.report("a1", report("cpu=4 memory=8Gi", ""))
	r.restart()
	equal(t, "CPUs of hardware that came back", r.node("a1").Machine.Online.Len(), 4)
}

func TestListsReadOneRevision(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2", "b1")
	for _, name := range []string{"e", "d", "c", "b", "a"} {
		r.reserve(name, "cpu=2")
	}
	first := must(r.ListReservations(r.ctx, ReservationFilter{}, PageRequest{Size: 2}))
	nodes := must(r.ListNodes(r.ctx, fleettest.Selector("rack=a"), PageRequest{Size: 1}))
	r.release("d")
	r.reserve("cc", "cpu=2")
	r.nodes("a3")
	second := must(r.ListReservations(r.ctx, ReservationFilter{}, PageRequest{Size: 3, Token: first.NextToken}))
	equal(t, "second page", fmt.Sprint(namesOf(second.Items), second.Revision, second.NextToken), fmt.Sprint("c d e", first.Revision))
	more := must(r.ListNodes(r.ctx, fleettest.Selector("rack=a"), PageRequest{Token: nodes.NextToken}))
	equal(t, "second page of nodes", fmt.Sprint(more.Items[0].Name, len(more.Items)), "a21")

	r.invalid(errorOf(r.ListNodes(r.ctx, fleet.Selector{}, PageRequest{Token: first.NextToken})), "pageToken")
	r.invalid(errorOf(r.ListNodes(r.ctx, fleet.Selector{}, PageRequest{Token: "!"})), "pageToken")
	r.invalid(errorOf(r.ListNodes(r.ctx, fleet.Selector{}, PageRequest{Size: -1})), "pageSize")
	r.restart()
	r.refused(errorOf(r.ListReservations(r.ctx, ReservationFilter{}, PageRequest{Token: first.NextToken})), ReasonCompacted)
}

func namesOf(list []*fleet.Reservation) string {
	return strings.Join(convert.Map(list, func(r *fleet.Reservation) string { return r.Name }), " ")
}

func TestReservationFilters(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2")
	r.reserve("web", "cpu=2 app=web node=a1")
	r.release("web")
	r.reserve("web", "2x cpu=2 app=web node=a2", func(ask *ReserveRequest) { ask.Labels = fleettest.Labels("team=x") })
	r.reserve("batch", "cpu=2 node=a1", func(ask *ReserveRequest) { ask.Manager = "slurm" })
	r.reserve("ci", "cpu=2 node=a1", func(ask *ReserveRequest) {
		ask.Namespace, ask.Workload = "build", must(convert.DecodeWorkload("build", ask.Workload.Encoded))
	})
	r.restart()
	for _, tc := range []struct {
		filter ReservationFilter
		want   string
	}{
		{ReservationFilter{}, "ci batch web"},
		{ReservationFilter{Namespace: "build"}, "ci"},
		{ReservationFilter{Namespace: "default", IncludeEnded: true}, "batch web web"},
		{ReservationFilter{Node: "a2"}, "web"},
		{ReservationFilter{Node: "a1", IncludeEnded: true}, "ci batch web"},
		{ReservationFilter{Node: "gone"}, ""},
		{ReservationFilter{Manager: "slurm"}, "batch"},
		{ReservationFilter{Selector: fleettest.Selector("app=web team=x"), IncludeEnded: true}, "web"},
		{ReservationFilter{Selector: must(convert.ParseSelector("!app"))}, "ci batch"},
	} {
		var all []*fleet.Reservation
		for ask := (PageRequest{Size: 1}); ; {
			page := must(r.ListReservations(r.ctx, tc.filter, ask))
			if all, ask.Token = append(all, page.Items...), page.NextToken; ask.Token == "" {
				break
			}
		}
		equal(t, fmt.Sprintf("%+v", tc.filter), namesOf(all), tc.want)
	}
}
