package slurm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// DefaultHoldTTL is how long a hold outlasts the last Sync that saw its job waiting.
const DefaultHoldTTL = 10 * time.Minute

// keepPlace renews a waiting job's hold, or takes it again if it ran out or the
// job was requeued. Where that fails, the job's comment says so.
func (k *Keeper) keepPlace(ctx context.Context, j job, requeued bool) error {
	t, ok := j.ticket()
	if !ok {
		return nil
	}
	r, err := k.get(ctx, t.Key)
	switch {
	case err != nil:
		return err
	case !j.owns(r, k.cluster):
		return k.tell(ctx, j, errors.New("the comment names no reservation of this job"))
	case isHeld(r):
		return errors.Join(k.renew(ctx, r), k.tell(ctx, j, damage(r)))
	case isLive(r) && !requeued:
		return nil // The job has started since the queue was read.
	}
	refusal := k.holdAgain(ctx, r)
	switch {
	case refusal == nil:
		k.Log.Info("held again", "job", j.id, "reservation", t.Key.String())
	case unless(refusal, noRoom...) != nil:
		return unless(refusal, overtaken...)
	case isLive(r):
		err = k.release(ctx, r, "the job was requeued")
	}
	return errors.Join(err, k.tell(ctx, j, refusal))
}

// damage says why a hold is degraded, or is nil.
func damage(r *pb.Reservation) error {
	for _, m := range r.GetMembers() {
		if reasons := m.GetDegraded(); len(reasons) > 0 {
			return fmt.Errorf("on %s: %s", m.GetNode(), reasons[0])
		}
	}
	return nil
}

// tell marks a job's comment with the loss of its place, or removes the mark if loss is nil.
func (k *Keeper) tell(ctx context.Context, j job, loss error) error {
	t, ok := j.ticket()
	if !ok || t.lost == (loss != nil) {
		return nil
	}
	if t.lost = loss != nil; t.lost {
		k.Log.Warn("a waiting job has no place held", "job", j.id, "reservation", t.Key.String(), "why", loss)
	}
	_, err := ask(ctx, "scontrol", "update", "JobId="+j.id, "Comment="+t.String())
	return err
}

func (k *Keeper) renew(ctx context.Context, r *pb.Reservation) error {
	_, err := k.Client.Renew(ctx, &pb.RenewRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	return unless(err, overtaken...)
}

// holdAgain holds a reservation's workload on the same nodes, which the job names.
// A live one is replaced in the same commit, and stays if there is no room.
func (k *Keeper) holdAgain(ctx context.Context, r *pb.Reservation) error {
	ttl, err := time.ParseDuration(r.GetAnnotations()[noteTTL])
	if err != nil {
		ttl = DefaultHoldTTL
	}
	request := &pb.ReserveRequest{
		Namespace: r.GetNamespace(), Name: r.GetName(), Workload: r.GetWorkload(), Ttl: durationpb.New(ttl),
		Nodes: nodesOf(r), Source: Source, Labels: maps.Clone(r.GetLabels()), Annotations: r.GetAnnotations(),
	}
	delete(request.Labels, LabelJob)
	if isLive(r) {
		request.Replace = []*pb.ReservationRef{{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()}}
	}
	_, err = k.Client.Reserve(ctx, request)
	return err
}

func nodesOf(r *pb.Reservation) []string { return convert.Map(r.GetMembers(), (*pb.Member).GetNode) }

// moveDisplacedHolds finds other cores and GPUs for the holds whose own Slurm gave to
// a job. While the two overlap, the node looks emptier than it is. Without room
// a hold stays, degraded, and its job waits in Slurm for the other to end.
func (k *Keeper) moveDisplacedHolds(ctx context.Context) error {
	holds, err := k.list(ctx, ",!"+LabelJob)
	for _, r := range holds {
		if isHeld(r) && r.GetDegraded() {
			err = errors.Join(err, k.move(ctx, r))
		}
	}
	return err
}

func (k *Keeper) move(ctx context.Context, hold *pb.Reservation) error {
	if err := k.holdAgain(ctx, hold); err != nil {
		return unless(unless(err, noRoom...), overtaken...)
	}
	// The hold's own job may have started a moment ago, and its record be what was replaced.
	jobs, err := queue(ctx, "--user="+hold.GetLabels()[LabelUID])
	for _, j := range jobs {
		if t, _ := j.ticket(); t.Key == keyOf(hold) && j.owns(hold, k.cluster) && j.phase() == running && !j.inArray() {
			_, failure := k.record(ctx, j, nil)
			err = errors.Join(err, j.blame(failure))
		}
	}
	return err
}

// dropAbandonedHolds releases the holds for which no job waits any more. One that no
// job names is left to expire, since its job may be on the way to Slurm.
func (k *Keeper) dropAbandonedHolds(ctx context.Context, jobs []job, live []*pb.Reservation) (err error) {
	naming := map[fleet.Key][]job{}
	for _, j := range jobs {
		if t, ok := j.ticket(); ok {
			naming[t.Key] = append(naming[t.Key], j)
		}
	}
	for _, r := range live {
		named, wanted := false, false
		for _, j := range naming[keyOf(r)] {
			if isHeld(r) && j.owns(r, k.cluster) {
				named, wanted = true, wanted || j.phase() != over && (j.phase() != running || !j.inArray())
			}
		}
		if named && !wanted {
			err = errors.Join(err, k.release(ctx, r, "no job waits for it"))
		}
	}
	return err
}
