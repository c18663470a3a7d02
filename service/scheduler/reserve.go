package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/quota"
)

// ReserveRequest asks for a workload to be placed and committed.
type ReserveRequest struct {
	// Key has the workload's namespace.
	fleet.Key
	Workload *fleet.Workload
	// TTL makes a hold.
	TTL time.Duration
	// RequestID makes a retry allocate nothing, for as long as the ledger remembers it.
	RequestID           string
	Labels, Annotations map[string]string
	// Nodes limits the search. Empty is every node.
	Nodes []string
	// Assignments, if any, give the exact place of every member.
	Assignments []fleet.Assignment
	// Running says that the assigned members already run. They are then adopted
	// whatever the rules, cordons, taints or staleness, and on a paused store too.
	Running bool
	// Replace names reservations that end in the same commit.
	Replace []ledger.Ref
	Manager string
	// Pod is the pod that a workload of one member stands for, if any.
	Pod     *fleet.Pod
	Steered *fleet.Steered

	// Wait joins the line where there is no room or quota now, and Preempt then has work of lower priority asked to leave.
	Wait, Preempt bool
	// TimeLimit is how long the work will run once it is active. Zero is no limit.
	TimeLimit time.Duration
	// ByUser limits the workload's priority to what its namespace's quota allows.
	ByUser bool
}

// reservation returns what is asked for, without a state or members.
func (r *ReserveRequest) reservation() *fleet.Reservation {
	return &fleet.Reservation{
		Key: r.Key, Workload: r.Workload, Labels: r.Labels, Annotations: r.Annotations, Manager: r.Manager, TTL: r.TTL, TimeLimit: r.TimeLimit, ByUser: r.ByUser,
		Steered: r.Steered,
	}
}

// adopts reports that the request records work that already runs.
func (r *ReserveRequest) adopts() bool { return r.Running && len(r.Assignments) > 0 }

// Reserve places a workload and commits it. Asked again for a live name and the
// same workload, or with a remembered request id, it returns the reservation as
// it stands. The error is a *place.NoFit if room is short, and a *quota.ExceededError if quota is.
func (s *Scheduler) Reserve(ctx context.Context, by ledger.Caller, ask ReserveRequest) (r *fleet.Reservation, warnings []string, err error) {
	if ask.Workload.Size() == 0 {
		return nil, nil, fleet.Invalid("workload", "has a count of zero, so there is nothing to reserve")
	}
	if err := ask.checkWaiting(); err != nil {
		return nil, nil, err
	}
	work := &reserveTask{ask: ask, request: ask.remembered(), creator: by.Name}
	err = s.run(ctx, by, classOf(ask.Workload.Size(), largeWrite), work)
	if ask.Wait && canWaitOut(err) {
		err = s.enqueue(ctx, by, work)
	}
	s.noteOutcome(by, ask.Key, ask.Workload, err)
	r = work.result
	if err != nil {
		r, err = s.answerRepeated(ctx, by, ask.Key, err)
	}
	if err == nil && r.State == fleet.Waiting {
		r, err = s.awaitStanding(ctx, r)
	}
	return r, work.warnings, err
}

// remembered returns what a retry with the same request id must repeat, or nil without an id.
func (r *ReserveRequest) remembered() *journal.Request {
	if r.RequestID == "" {
		return nil
	}
	// The digests are stored, so what goes into them must not change. fmt prints maps sorted by key.
	options := []string{fmt.Sprintf("%d %q %q %q %q", r.TTL, r.Labels, r.Annotations, slices.Sorted(slices.Values(r.Nodes)), r.Manager)}
	for _, a := range r.Assignments {
		options = append(options, fmt.Sprintf("assign %d %d %q %s %d", a.Group, a.Index, a.Node, a.CPUs, a.MemoryNUMA))
		for _, d := range a.Devices {
			options = append(options, fmt.Sprintf("device %q %q %d", d.Resource, d.ID, d.Milli))
		}
	}
	for _, ref := range r.Replace {
		options = append(options, fmt.Sprintf("replace %q %q %q", ref.Namespace, ref.Name, ref.UID))
	}
	if r.Wait || r.TimeLimit > 0 {
		options = append(options, fmt.Sprintf("wait %t %t %d", r.Wait, r.Preempt, r.TimeLimit))
	}
	return &journal.Request{
		ID: fleet.DigestOf(r.Namespace, r.RequestID), Content: fleet.DigestOf(r.Name, r.Workload.Encoded), Options: fleet.DigestOf(options...),
	}
}

type reserveTask struct {
	ask     ReserveRequest
	request *journal.Request
	creator string

	// account, replaced and nominees are as of the last prepare. replaced has the reservations
	// in ask.Replace, and nominees the nominated pods whose room the request may take.
	account  quota.Account
	replaced []*fleet.Reservation
	nominees []*fleet.Member
	// binding is as of the last solve.
	binding queue.Binding

	result   *fleet.Reservation
	warnings []string
}

func (r *reserveTask) prepare(t *ledger.Txn) (done, planVoid bool, err error) {
	if done, err := r.findAnswer(t); done || err != nil {
		return done, false, err
	}
	// A paused store still records running work, so that an operator can add the jobs that a backup missed before resuming.
	if !r.ask.adopts() || r.ask.TTL > 0 {
		err = t.CheckGranting()
	}
	replaced, errReplaced := r.findReplaced(t)
	planVoid = !slices.EqualFunc(replaced, r.replaced, func(a, b *fleet.Reservation) bool { return a.Revision == b.Revision })
	nominees := t.NomineesYieldingTo(r.ask.Key, r.ask.Workload)
	planVoid = planVoid || !slices.Equal(nominees, r.nominees)
	r.account, r.replaced, r.nominees = t.Account(r.ask.Namespace), replaced, nominees
	return false, planVoid, cmp.Or(err, errReplaced, t.CheckAssignments(r.ask.Workload, r.ask.Assignments))
}

// findAnswer reports whether the request repeats an earlier one, and so has its answer already.
func (r *reserveTask) findAnswer(t *ledger.Txn) (found bool, err error) {
	if err := t.CheckFresh(r.request); err != nil {
		return false, err
	}
	r.result, err = r.findRepeated(t)
	if r.result != nil {
		t.RememberUnchanged(r.request, r.result)
	}
	return r.result != nil, err
}

// findRepeated returns the live reservation that the request asks for again, if any.
func (r *reserveTask) findRepeated(t *ledger.Txn) (*fleet.Reservation, error) {
	live := t.Reservation(r.ask.Key)
	if live == nil {
		return nil, nil
	}
	if err := t.Caller.May(live); err != nil {
		return nil, err
	}
	repeats := live.Repeats(r.ask.Workload)
	// A request may replace the reservation that has its name. If the workload is the
	// same it must give that one's uid, since it could otherwise be a retry.
	if slices.ContainsFunc(r.ask.Replace, func(ref ledger.Ref) bool { return ref.Key == live.Key && (ref.UID == live.UID || !repeats) }) {
		return nil, nil
	}
	if !repeats {
		return nil, ledger.Errorf(ledger.ReasonNameTaken, "reservation %s exists with another workload", live.Key)
	}
	// A caller that knows nothing of waiting would take the answer for a grant.
	if live.State == fleet.Waiting && !r.ask.Wait {
		return nil, ledger.Errorf(ledger.ReasonNameTaken, "reservation %s exists, and waits for room", live.Key)
	}
	return live, nil
}

func (r *reserveTask) findReplaced(t *ledger.Txn) (replaced []*fleet.Reservation, err error) {
	if len(r.ask.Replace) == 0 {
		return nil, nil
	}
	seen := map[fleet.Key]bool{}
	for _, ref := range r.ask.Replace {
		if t.Reservation(ref.Key) == nil {
			return nil, ledger.Errorf(ledger.ReasonNotFound, "reservation %s cannot be replaced: it is not live", ref.Key)
		}
		old, err := t.Find(ref)
		if err == nil {
			err = ledger.CheckGranted(old)
		}
		if err != nil {
			return nil, err
		}
		if !seen[old.Key] {
			seen[old.Key] = true
			replaced = append(replaced, old)
		}
	}
	return replaced, nil
}

// freed returns what the replaced reservations give back to the request's own namespace.
func (r *reserveTask) freed() (freed fleet.Resources) {
	for _, old := range r.replaced {
		if old.Namespace == r.ask.Namespace {
			freed = freed.Plus(quota.Charge(old, old.Members))
		}
	}
	return freed
}

func (r *reserveTask) solve(ctx context.Context, s *solver, line *queue.Status, budget *place.Budget) (place.Answer, error) {
	r.binding = s.bind(line, queue.Newcomer{
		Account: r.account, Asked: quota.Most(r.ask.Workload), Priority: r.ask.Workload.Priority, ByUser: r.ask.ByUser, Creator: r.creator,
		End: queue.EndOf(time.Now(), r.ask.TTL, r.ask.TimeLimit), Key: r.ask.Key, Workload: r.ask.Workload,
	})
	if r.ask.adopts() {
		r.binding = queue.Binding{} // Work that already runs is recorded even inside an earmark.
		s.Bind(r.binding)
	}
	request := place.Request{
		Workload: r.ask.Workload, Owner: r.ask.Key, Held: r.ask.TTL > 0, Nodes: r.ask.Nodes,
		Assignments: r.ask.Assignments, Running: r.ask.Running, Unexplained: r.ask.Wait, Budget: budget, Without: slices.Clone(r.nominees),
	}
	for _, old := range r.replaced {
		if !slices.Contains(r.nominees, old.Members[0]) {
			request.Without = append(request.Without, old.Members...)
		}
	}
	plan, over := capacity.PlaceWithinQuota(ctx, s.Fleet, s.PreferKeptNodes(ctx, request), r.account, r.freed())
	if over != nil {
		return plan, over
	}
	return plan, nil
}

func (r *reserveTask) commit(t *ledger.Txn, plan place.Answer) error {
	if r.account.Capped() && r.account.Check(quota.Held(plan.Members).Minus(r.freed())) != nil {
		return errConflict
	}
	for _, old := range r.replaced {
		t.End(old, fleet.Replaced, journal.CauseReplaced)
	}
	granted := r.ask.reservation().Granted(plan.Members, r.binding.ConfirmBy(plan.Members, r.ask.TimeLimit))
	if r.ask.Pod != nil {
		granted = granted.EditMembers(func(m *fleet.Member) { m.Pod = r.ask.Pod })
	}
	t.Grant(nil, granted, r.request)
	r.result, r.warnings = t.Current(granted), plan.Warnings
	return nil
}
