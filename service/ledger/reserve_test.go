package ledger

import (
	"errors"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

func TestReserveReleaseAndRetry(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	first := r.reserve("job", "cpu=20 gpu=1")
	equal(t, "creator", first.Creator, "alice")
	r.restart()
	again := r.reserve("job", "cpu=20 gpu=1")
	equal(t, "uid of a retry", again.UID, first.UID)
	equal(t, "place of a retry", samePlaces(again.Members, first.Members), true)
	equal(t, "revision after a retry", r.revision(), first.Revision)

	_, err := r.try("job", "cpu=2")
	r.refused(err, ReasonNameTaken)
	_, err = r.try("other", "cpu=20")
	r.refused(err, ReasonNoFit)
	equal(t, "recent refusal", r.RecentRefusals()[0].Name, "other")
	_, err = r.Release(r.ctx, alice, Ref{key("job"), "wrong"})
	r.refused(err, ReasonGuardMismatch)

	ended := r.release("job")
	equal(t, "a repeated release", r.release("job").Revision, ended.Revision)
	equal(t, "state", r.get("job").State, fleet.Released)
	_, err = r.Confirm(r.ctx, alice, ref("job"))
	r.refused(err, ReasonEnded)
	_, err = r.Release(r.ctx, alice, ref("never"))
	r.refused(err, ReasonNotFound)
	if r.reserve("job", "cpu=20 gpu=1").UID == first.UID {
		t.Error("a uid was used again")
	}
}

func TestRequestIDAllocatesOnce(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	first := r.reserve("job", "cpu=4", requestID("one"))
	r.reserve("job", "cpu=4", requestID("two"))
	r.release("job")
	r.restart()
	for _, id := range []string{"one", "two"} {
		again := r.reserve("job", "cpu=4", requestID(id))
		equal(t, "the retry's answer", again.UID+string(again.State), first.UID+string(fleet.Released))
	}
	equal(t, "live", r.names(), "")
	r.reserve("job", "cpu=8")
	equal(t, "a retry after the name was reused", r.reserve("job", "cpu=4", requestID("one")).UID, first.UID)
	_, err := r.try("other", "cpu=4", requestID("one"))
	r.refused(err, ReasonNameTaken)
}

func TestRequestIDIsForgottenInTime(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{RequestMemory: time.Millisecond})
	r.nodes("a1")
	r.reserve("job", "cpu=4", requestID("one"))
	r.release("job")
	r.eventually("the id is dropped", func() bool { return r.count(tableRequests, 0) == 0 })
	equal(t, "state", r.reserve("job", "cpu=4", requestID("one")).State, fleet.Active)
}

func TestHolds(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	r.reserve("kept", "cpu=4", ttl(time.Hour))
	held := r.reserve("waiting", "cpu=4", ttl(time.Hour))
	equal(t, "held", held.Members[0].Held, true)
	renewed := must(r.Renew(r.ctx, alice, ref("waiting"), 0))
	equal(t, "a plain renewal writes nothing", r.revision(), held.Revision)
	equal(t, "but moves the expiry", r.get("waiting").Expires.After(held.Expires), true)
	for range 2 {
		kept := must(r.Confirm(r.ctx, alice, ref("kept")))
		equal(t, "confirmed", kept.State == fleet.Active && !kept.Members[0].Held && kept.TTL == 0, true)
	}
	r.restart()
	equal(t, "a restart gives a full interval", r.get("waiting").Expires.After(renewed.Expires), true)

	must(r.Renew(r.ctx, alice, ref("waiting"), 20*time.Millisecond))
	r.eventually("expiry", func() bool { return r.names() == "kept" })
	r.restart()
	_, err := r.Confirm(r.ctx, alice, ref("waiting"))
	r.refused(err, ReasonHoldExpired)
	equal(t, "events", r.story(held.Revision), "modified kept confirmed, modified waiting renewed, deleted waiting expired")
	equal(t, "free CPUs", r.node("a1").FreeCPUs().Len(), 28)
}

func TestReplaceIsAllOrNothing(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	r.reserve("one", "cpu=16")
	before := r.reserve("two", "cpu=16")
	_, err := r.try("big", "cpu=32", replacing(ref("one")))
	r.refused(err, ReasonNoFit)
	_, err = r.try("big", "cpu=16", replacing(ref("one"), ref("gone")))
	r.refused(err, ReasonNotFound)
	equal(t, "free CPUs after refusals", r.node("a1").FreeCPUs().Len(), 0)

	for range 2 {
		r.reserve("big", "cpu=32", replacing(ref("one"), ref("two"), ref("one")))
	}
	r.reserve("big", "cpu=30", replacing(ref("big")))
	equal(t, "events", r.story(before.Revision),
		"deleted one replaced, deleted two replaced, added big reserved, deleted big replaced, added big reserved")
}

func TestCallerMayBeRefused(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	before := r.reserve("hers", "cpu=4", ttl(time.Hour))
	forbidden := errors.New("not yours")
	bob := Caller{Name: "bob", Allow: func(*fleet.Reservation) error { return forbidden }}
	for call, err := range map[string]error{
		"Confirm": errorOf(r.Confirm(r.ctx, bob, ref("hers"))),
		"Renew":   errorOf(r.Renew(r.ctx, bob, ref("hers"), time.Second)),
		"Release": errorOf(r.Release(r.ctx, bob, ref("hers"))),
		"Observe": errorOf(r.Observe(r.ctx, bob, ObserveRequest{Ref: ref("hers"), Assignments: []fleet.Assignment{{Node: "a1"}}})),
		"Resize":  lastOf(r.Resize(r.ctx, bob, ResizeRequest{Ref: ref("hers"), Counts: map[string]int{"0": 2}})),
		"Reserve": lastOf(r.Reserve(r.ctx, bob, ReserveRequest{Key: key("hers"), Workload: job("cpu=4")})),
		"replace": lastOf(r.Reserve(r.ctx, bob, ReserveRequest{Key: key("his"), Workload: job("cpu=4"), Replace: []Ref{ref("hers")}})),
	} {
		equal(t, call, err, forbidden)
	}
	equal(t, "revision", r.revision(), before.Revision)
}

func errorOf[T any](_ T, err error) error        { return err }
func lastOf[A, B any](_ A, _ B, err error) error { return err }

func TestQuota(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2")
	must(r.SetQuota(r.ctx, alice, "default", map[string]int64{"cpu": 16000, fleettest.GPU: 0}))
	r.reserve("one", "cpu=8")
	r.restart()
	_, err := r.try("two", "cpu=10")
	r.refused(err, ReasonQuotaExceeded)
	equal(t, "message", err.Error(), "needs 10 CPUs, but namespace default already holds 8 of its quota of 16")
	r.refused(errorOf(r.try("gpu", "cpu=1 gpu=1")), ReasonQuotaExceeded)
	placed := must(r.Place(r.ctx, PlaceRequest{Request: place.Request{Workload: job("cpu=10")}}))
	equal(t, "Place agrees", placed.OverQuota != nil && placed.NoFit != nil, true)

	r.reserve("two", "cpu=10", replacing(ref("one")))
	elastic := r.reserve("elastic", "8x min=1 cpu=2")
	equal(t, "members within the quota", len(elastic.Members), 3)
	equal(t, "the members' workload", elastic.Members[0].Workload, elastic.Workload)
	r.refused(lastOf(r.Resize(r.ctx, alice, ResizeRequest{Ref: ref("elastic"), Counts: map[string]int{"0": 4}})), ReasonQuotaExceeded)
	equal(t, "used", must(r.ListQuotas(r.ctx))[0].Used["cpu"], 16000)

	must(r.DeleteQuota(r.ctx, alice, "default"))
	r.refused(errorOf(r.DeleteQuota(r.ctx, alice, "default")), ReasonNotFound)
	r.reserve("gpu", "cpu=1 gpu=1")
}

func assigning(node, cpus string) []fleet.Assignment {
	return []fleet.Assignment{{Node: node, CPUs: must(fleet.ParseCPUSet(cpus))}}
}

func TestAssignments(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	on := func(node, cpus string) func(*ReserveRequest) {
		return func(ask *ReserveRequest) { ask.Assignments = assigning(node, cpus) }
	}
	equal(t, "CPUs", r.reserve("running", "cpu=4", on("a1", "6-9")).Members[0].CPUs.String(), "6-9")
	r.refused(errorOf(r.try("clash", "cpu=4", on("a1", "8-11"))), ReasonNoFit)
	r.invalid(errorOf(r.try("lost", "cpu=4", on("b9", "0-3"))), "assignments[0].node")
}

func TestObservedConflictMarksBoth(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	granted := r.reserve("granted", "cpu=4")
	seen := ObserveRequest{Ref: ref("seen"), Workload: job("cpu=4"), Assignments: assigning("a1", granted.Members[0].CPUs.String())}
	fact := must(r.Observe(r.ctx, alice, seen))
	equal(t, "both are degraded", fact.Degraded() && r.get("granted").Degraded(), true)
	revision := r.revision()
	must(r.Observe(r.ctx, alice, seen))
	equal(t, "revision after the same observation", r.revision(), revision)

	r.release("granted")
	equal(t, "degraded once alone", r.get("seen").Degraded(), false)
	equal(t, "free CPUs while one claimant stays", r.node("a1").FreeCPUs().Len(), 28)
	r.release("seen")
	seen.UID = fact.UID
	r.refused(errorOf(r.Observe(r.ctx, alice, seen)), ReasonEnded)
}

func TestObserveConfirmsAHold(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2")
	held := r.reserve("job", "cpu=4", ttl(time.Hour))
	seen := must(r.Observe(r.ctx, alice, ObserveRequest{Ref: ref("job"), Workload: job("cpu=6"), Assignments: assigning("a2", "2-7")}))
	equal(t, "observed", seen.UID+string(seen.State)+places(seen), held.UID+"active0@a2")
	equal(t, "members left behind", len(r.node("a1").Members), 0)
	equal(t, "a late retry of Reserve", r.reserve("job", "cpu=4").Revision, seen.Revision)
}

func TestResize(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "b5")
	first := r.reserve("gang", "3x cpu=32 within=rack")
	equal(t, "start", places(first), "0@a1 1@a2 2@a3")
	for _, step := range []struct {
		ask  ResizeRequest
		want string
	}{
		{ResizeRequest{ReplaceNodes: []string{"a2"}}, "0@a1 1@a4 2@a3"},
		{ResizeRequest{Replace: []MemberRef{{Index: 0}}, RequestID: "move"}, "0@a2 1@a4 2@a3"},
		{ResizeRequest{Counts: map[string]int{"0": 5}}, string(ReasonNoFit)},
		{ResizeRequest{Drop: []MemberRef{{Index: 1}}}, "0@a2 2@a3"},
		{ResizeRequest{Counts: map[string]int{"0": 4}}, "0@a2 1@a1 2@a3 3@a4"},
		{ResizeRequest{Counts: map[string]int{"0": 2}}, "0@a2 1@a1"},
		{ResizeRequest{Counts: map[string]int{"0": 0}}, "no member would be left"},
		{ResizeRequest{Counts: map[string]int{"workers": 1}}, `counts: the workload has no group "workers"`},
		{ResizeRequest{Replace: []MemberRef{{Index: 7}}, RequestID: "absent"}, "replace[0]"},
		{ResizeRequest{Replace: []MemberRef{{Index: 0}}}, "requestId"},
		{ResizeRequest{Drop: []MemberRef{{Index: 0}}, Counts: map[string]int{"0": 2}}, "requestId"},
	} {
		step.ask.Ref = ref("gang")
		// Every form is safe to repeat.
		for range 2 {
			before := r.get("gang")
			resized, _, err := r.Resize(r.ctx, alice, step.ask)
			if err == nil {
				equal(t, "members", places(resized), step.want)
			} else if got := string(ReasonOf(err)) + err.Error(); !strings.HasPrefix(got, step.want) || r.revision() != before.Revision {
				t.Fatalf("%+v: got %q, want %q and no change", step.ask, got, step.want)
			}
			r.restart()
		}
	}
	equal(t, "a late retry of Reserve", r.reserve("gang", "3x cpu=32 within=rack").UID, first.UID)
	equal(t, "members on a node that was left", len(r.node("a3").Members), 0)
}

func TestResizeReplacesMembersOfADeletedNode(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1", "a2", "a3", "b1", "b2", "b3", "b4")
	before := r.reserve("gang", "2x cpu=32 within=rack")
	must(r.DeleteNode(r.ctx, alice, "a1", true))
	after, _, err := r.Resize(r.ctx, alice, ResizeRequest{Ref: ref("gang"), ReplaceDegraded: true})
	r.ok(err)
	equal(t, "members", places(after), "0@a3 1@a2")
	equal(t, "the other rank", after.Members[1], before.Members[1])
	equal(t, "degraded", after.Degraded(), false)
	r.nodes("a1")
	equal(t, "members on the node when it is back", len(r.node("a1").Members), 0)
}

func TestVictimsCanBeReplaced(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("a1")
	r.reserve("small", "cpu=4")
	r.reserve("large", "cpu=24")
	urgent := must(convert.Workload("", &pb.Workload{Priority: 5, Groups: []*pb.Group{group("cpu=20")}}))
	p := must(r.Place(r.ctx, PlaceRequest{Request: place.Request{Workload: urgent}, Preempt: true, Explain: true}))
	equal(t, "verdicts", len(p.Verdicts) == 1 && p.Verdicts[0].Refusal != nil, true)
	r.ok(lastOf(r.Reserve(r.ctx, alice, ReserveRequest{Key: key("urgent"), Workload: urgent, Replace: p.Victims})))
	equal(t, "live", r.names(), "small urgent")
}

func TestEndedGangsAreNotKeptWithoutBound(t *testing.T) {
	var w window[*fleet.Reservation]
	for revision := range int64(100) {
		w.add(&fleet.Reservation{Revision: revision, Members: make([]*fleet.Member, windowMembers/4)})
	}
	equal(t, "gangs kept", len(w.items), 4)
	w.trim(97 + windowRevisions)
	equal(t, "gangs kept much later", len(w.items), 2)
}
