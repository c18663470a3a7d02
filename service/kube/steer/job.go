package steer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
	"github.com/topoplace/topoplace/service/kube/pods"
	kubesync "github.com/topoplace/topoplace/service/kube/sync"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
)

// standingPeriod is how often the pods that wait are told where they stand.
const standingPeriod = 5 * time.Second

// After a look at a gang its worker rests for about ten times as long as that took.
const restPerPod, longestRest = 100 * time.Microsecond, time.Second

// A job is a gang or a single pod. One goroutine at a time works on it.
type job struct {
	*Controller
	key  fleet.Key
	lock sync.Mutex
	// users counts those that hold or await the lock. A job without users is forgotten unless it is wanted again.
	users       int
	wantedAgain bool

	// A job that is refused, or cannot be bound, is not reserved for again until retryAt.
	retryAt            time.Time
	refusals, expiries wait.Backoff
	// hold is the UID of the last hold that was seen, until that is confirmed or released.
	hold string
	// unbindable is set from a hold's expiry until the scheduler next asks. Nobody is evicted for such a job.
	unbindable bool
	// podCount is how many pods a gang had when it was last looked at.
	podCount int
	gangState
}

// jobOf names a pod's job.
func (c *Controller) jobOf(pod *corev1.Pod) fleet.Key {
	if m, ok := manifest.GangOf(pod); ok && !c.stateOf(pod.UID).alone {
		return m.Key
	}
	return kubesync.KeyOf(pod)
}

func (c *Controller) withJob(key fleet.Key, work func(*job) error) error {
	c.mu.Lock()
	j := c.jobs[key]
	if j == nil {
		j = &job{Controller: c, key: key, refusals: growing(time.Second, 10*time.Second), expiries: growing(c.options.HoldTTL, 10*time.Minute)}
		c.jobs[key] = j
	}
	j.users++
	c.mu.Unlock()

	j.lock.Lock()
	defer j.lock.Unlock()
	err := work(j)
	c.mu.Lock()
	defer c.mu.Unlock()
	j.users--
	if j.users == 0 && !j.wantedAgain && err == nil {
		delete(c.jobs, key)
	}
	return err
}

func (c *Controller) reconcile(ctx context.Context, key fleet.Key) error {
	var rest time.Duration
	err := c.withJob(key, func(j *job) error {
		err := j.reconcile(ctx)
		rest = time.Duration(j.podCount) * restPerPod
		return err
	})
	// A look at a gang reads all its pods, and each pod's every change asks for one. Those that come meanwhile share the next.
	time.Sleep(min(rest, longestRest))
	return err
}

func (j *job) reconcile(ctx context.Context) error {
	if err := j.Ready(); err != nil {
		return err
	}
	j.wantedAgain = false
	r, err := j.reservation(ctx)
	if err != nil {
		return err
	}
	// The scheduler has not bound it for a reason of its own, such as a missing volume. Its room must not be kept for ever.
	if r == nil && j.hold != "" {
		j.retryAt, j.unbindable = time.Now().Add(j.expiries.Step()), true
	}
	j.hold = ""
	if j.isGang() {
		err = j.reconcileGang(ctx, r)
	} else {
		err = j.reconcilePod(ctx, r)
	}
	// The reservation has changed meanwhile, and so the job will be looked at again.
	if _, ended := errors.AsType[*ledger.EndedError](err); ended || ledger.ReasonOf(err) == ledger.ReasonGuardMismatch {
		j.wantedAgain = true
		return nil
	}
	return err
}

func (j *job) isGang() bool { return strings.Contains(j.key.Name, "@") }

func (j *job) reservation(ctx context.Context) (r *fleet.Reservation, err error) {
	err = j.ledger.Read(ctx, func(s *ledger.State) error {
		r = pods.ReservationOf(s, j.key)
		return nil
	})
	return r, err
}

// again has the job looked at after a time, whatever else happens.
func (j *job) again(after time.Duration) {
	j.wantedAgain = true
	j.jobQueue.AddAfter(j.key, after)
}

func refOf(r *fleet.Reservation) ledger.Ref { return ledger.Ref{Key: r.Key, UID: r.UID} }

func (j *job) release(ctx context.Context, r *fleet.Reservation) error {
	j.hold = ""
	_, err := j.ledger.Release(ctx, kubesync.Caller, refOf(r))
	return err
}

// giveUp releases a hold, unless the scheduler may be binding one of its pods this moment. That pod would land in room that another has got.
func (j *job) giveUp(ctx context.Context, r *fleet.Reservation, pending []*corev1.Pod) error {
	const bindingTime = 5 * time.Second
	j.unsend(pending, "its place has been given up")
	if slices.ContainsFunc(pending, func(pod *corev1.Pod) bool { return time.Since(j.stateOf(pod.UID).passedAt) < bindingTime }) {
		j.again(bindingTime / 5)
		return nil
	}
	return j.release(ctx, r)
}

// request returns what every Reserve of the job has in common.
func (j *job) request(ctx context.Context, id string, w *fleet.Workload, timeLimit time.Duration) (ask scheduler.ReserveRequest, err error) {
	ask = scheduler.ReserveRequest{
		Workload: w, TTL: j.options.HoldTTL, TimeLimit: timeLimit, Manager: fleet.ManagerKubernetes, Steered: &fleet.Steered{ID: id, Gang: j.isGang()},
	}
	err = j.peek(ctx, func(s *ledger.State) { ask.Key = pods.KeyFor(s, j.key) })
	return ask, err
}

// peek reads what may not be on disk yet, and so does not wait for that.
func (c *Controller) peek(ctx context.Context, look func(*ledger.State)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return c.ledger.Apply(ledger.Caller{}, func(t *ledger.Txn) error {
		look(t.State)
		return nil
	}).Err
}

// join reserves for the job, in the line if need be. Where it cannot, it tells the pods why and returns nil.
func (j *job) join(ctx context.Context, ask scheduler.ReserveRequest, pending []*corev1.Pod) (*fleet.Reservation, error) {
	if pause := time.Until(j.retryAt); pause > 0 {
		j.again(pause)
		j.unsend(pending, "")
		return nil, nil
	}
	ask.Wait, ask.Preempt = true, !ask.Workload.NeverPreempts && !j.unbindable
	r, _, err := j.scheduler.Reserve(ctx, kubesync.Caller, ask)
	if isRefusal(err) {
		j.refuse(pending, refusalText(err))
		return nil, nil
	}
	return r, err
}

// refuse tells pods why they cannot even wait, and has that looked at again, since nodes and quotas change.
func (j *job) refuse(pending []*corev1.Pod, why string) {
	pause := j.refusals.Step()
	j.retryAt = time.Now().Add(pause)
	j.again(pause)
	j.unsend(pending, why)
}

func isRefusal(err error) bool {
	switch ledger.ReasonOf(err) {
	case ledger.ReasonNoFit, ledger.ReasonSearchLimit, ledger.ReasonQuotaExceeded, ledger.ReasonLineFull, ledger.ReasonNameTaken, ledger.ReasonPaused:
		return true
	}
	return false
}

// refusalText is read by whoever may read the pod, so it names no other namespace's work.
func refusalText(err error) string {
	if noFit, ok := errors.AsType[*place.NoFit](err); ok {
		return noFit.Text(func(string) bool { return false })
	}
	return err.Error()
}

// wait tells the pods of a waiter where it stands.
func (j *job) wait(r *fleet.Reservation, pending []*corev1.Pod) {
	standing := j.scheduler.Line().StandingOf(r)
	why := standing.Text(func(namespace string) bool { return namespace == r.Namespace })
	if standing.Position > 0 {
		why = fmt.Sprintf("%s in line: %s", placeInLine(standing.Position), why)
	}
	if !standing.Start.IsZero() {
		why += "; it should start by " + standing.Start.Add(time.Minute-1).UTC().Format("2006-01-02 15:04 UTC")
	}
	if j.isGang() {
		why = fmt.Sprintf("its gang of %d, %s, is %s", r.Workload.Size(), r.Name, why)
	}
	j.unsend(pending, why)
	j.again(standingPeriod + time.Duration(standing.Position)*10*time.Millisecond)
}

// placeInLine rounds a distant position, or each start would cause an Event for every pod behind it.
func placeInLine(position int) string {
	step := 1
	for position >= 20*step {
		step *= 10
	}
	if step == 1 {
		return fmt.Sprint("number ", position)
	}
	return fmt.Sprint("about number ", (position+step/2)/step*step)
}
