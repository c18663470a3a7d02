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
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// DefaultHoldTTL is how long a hold outlasts the last Sync that saw its job waiting.
const DefaultHoldTTL = 10 * time.Minute

// keepHold renews a waiting job's hold, or takes it again if it ran out or the
// job was requeued. Where that fails, the job's comment says so.
func (s *Syncer) keepHold(ctx context.Context, j job, requeued bool) error {
	t, ok := j.holdComment()
	if !ok {
		return nil
	}
	r, err := s.get(ctx, t.Key)
	switch {
	case err != nil:
		return err
	case !j.owns(r, s.cluster):
		return s.markComment(ctx, j, errors.New("the comment names no reservation of this job"))
	case isHeld(r) && r.GetEviction().GetReason() == string(fleet.EvictionDrained):
		// Nothing runs yet, so the hold can simply go. A later Sync takes it again once the drain has ended.
		const why = "a node of the hold is drained"
		return errors.Join(s.release(ctx, r, why), s.markComment(ctx, j, errors.New(why)))
	case isHeld(r):
		return errors.Join(s.renew(ctx, r), s.markComment(ctx, j, degradation(r)))
	case isLive(r) && !requeued:
		return nil // The job has started since the queue was read.
	}
	refusal := s.holdAgain(ctx, r)
	switch {
	case refusal == nil:
		s.Log.Info("held again", "job", j.id, "reservation", t.Key.String())
	case !client.NoRoom(refusal):
		return ignoring(refusal, alreadyEnded...)
	case isLive(r):
		err = s.release(ctx, r, "the job was requeued")
	}
	return errors.Join(err, s.markComment(ctx, j, refusal))
}

// degradation says why a hold is degraded, or is nil.
func degradation(r *pb.Reservation) error {
	for _, m := range r.GetMembers() {
		if reasons := m.GetDegraded(); len(reasons) > 0 {
			return fmt.Errorf("on %s: %s", m.GetNode(), reasons[0])
		}
	}
	return nil
}

// markComment adds lostMark to a job's comment and logs the loss, or removes the mark if loss is nil.
func (s *Syncer) markComment(ctx context.Context, j job, loss error) error {
	t, ok := j.holdComment()
	if !ok || t.lost == (loss != nil) {
		return nil
	}
	t.lost = loss != nil
	if t.lost {
		s.Log.Warn("a waiting job has no place held", "job", j.id, "reservation", t.Key.String(), "why", loss)
	}
	_, err := runCommand(ctx, "scontrol", "update", "JobId="+j.id, "Comment="+t.String())
	return err
}

func (s *Syncer) renew(ctx context.Context, r *pb.Reservation) error {
	_, err := s.Client.Renew(ctx, &pb.RenewRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	return ignoring(err, alreadyEnded...)
}

// holdAgain holds a reservation's workload on the same nodes, which the job names.
// A live one is replaced in the same commit, and stays if there is no room.
func (s *Syncer) holdAgain(ctx context.Context, r *pb.Reservation) error {
	ttl, err := time.ParseDuration(r.GetAnnotations()[annotationTTL])
	if err != nil {
		ttl = DefaultHoldTTL
	}
	request := &pb.ReserveRequest{
		Namespace: r.GetNamespace(), Name: r.GetName(), Workload: workloadToHold(r), Ttl: durationpb.New(ttl),
		Nodes: nodesOf(r), Source: Source, Labels: maps.Clone(r.GetLabels()), Annotations: maps.Clone(r.GetAnnotations()),
	}
	delete(request.Labels, LabelJob)
	delete(request.Annotations, annotationSuspended)
	if isLive(r) {
		request.Replace = []*pb.ReservationRef{{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()}}
	}
	_, err = s.Client.Reserve(ctx, request)
	return err
}

func nodesOf(r *pb.Reservation) []string { return convert.Map(r.GetMembers(), (*pb.Member).GetNode) }

// moveDisplacedHolds moves each hold whose cores or GPUs Slurm has given to a
// job. While the two overlap, the node looks emptier than it is. Without room
// a hold stays, degraded, and its job waits in Slurm for the other to end.
func (s *Syncer) moveDisplacedHolds(ctx context.Context) error {
	holds, err := s.list(ctx, ",!"+LabelJob)
	for _, r := range holds {
		if isHeld(r) && r.GetDegraded() {
			err = errors.Join(err, s.move(ctx, r))
		}
	}
	return err
}

func (s *Syncer) move(ctx context.Context, hold *pb.Reservation) error {
	if err := s.holdAgain(ctx, hold); client.NoRoom(err) {
		return nil
	} else if err != nil {
		return ignoring(err, alreadyEnded...)
	}
	// The hold's own job may have started a moment ago, and its record be what was replaced.
	jobs, err := queue(ctx, "--user="+hold.GetLabels()[LabelUID])
	for _, j := range jobs {
		if t, _ := j.holdComment(); t.Key == keyOf(hold) && j.owns(hold, s.cluster) && j.phase() == running && !j.inArray() {
			_, failure := s.record(ctx, j, nil)
			err = errors.Join(err, j.wrapError(failure))
		}
	}
	return err
}

// dropAbandonedHolds releases the holds for which no job waits any more. One that no
// job names is left to expire, since its job may be on the way to Slurm.
func (s *Syncer) dropAbandonedHolds(ctx context.Context, jobs []job, live []*pb.Reservation) (err error) {
	naming := map[fleet.Key][]job{}
	for _, j := range jobs {
		if t, ok := j.holdComment(); ok {
			naming[t.Key] = append(naming[t.Key], j)
		}
	}
	for _, r := range live {
		named, wanted := false, false
		for _, j := range naming[keyOf(r)] {
			if isHeld(r) && j.owns(r, s.cluster) {
				named, wanted = true, wanted || j.phase() != ended && (j.phase() != running || !j.inArray())
			}
		}
		if named && !wanted {
			err = errors.Join(err, s.release(ctx, r, "no job waits for it"))
		}
	}
	return err
}
