package slurm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// ErrUnprivileged refuses to act on a queue of which only a part may be visible.
var ErrUnprivileged = errors.New("this must run as SlurmUser or root, since Slurm may hide jobs from anyone else")

// Syncer makes the ledger follow one cluster's queue. It is for one goroutine at a time.
type Syncer struct {
	Client *client.Client
	// Namespace is for the jobs that came without a reservation.
	Namespace string
	Log       *slog.Logger

	controller
}

func (s *Syncer) connect(ctx context.Context) error {
	if s.cluster != "" {
		return nil
	}
	c, err := readController(ctx)
	if err != nil {
		return err
	}
	if uid := os.Geteuid(); uid != 0 && strconv.Itoa(uid) != c.uid {
		return ErrUnprivileged
	}
	s.controller = c
	return nil
}

// Hook brings one job up to date, as it starts or ends.
func (s *Syncer) Hook(ctx context.Context, id string) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	records, err := s.list(ctx, ","+LabelJob+"="+id)
	if err != nil {
		return err
	}
	jobs, err := queue(ctx, "--jobs="+id)
	if err != nil {
		return err
	}
	// The id of an array's last task also selects the other tasks.
	jobs = slices.DeleteFunc(jobs, func(j job) bool { return j.id != id })
	if displaced, err := s.syncJobs(ctx, jobs, records); err != nil || !displaced {
		return err
	}
	return s.moveDisplacedHolds(ctx)
}

// Sync brings every job up to date, and renews the holds of those that wait.
// One job's failure does not stop the others.
func (s *Syncer) Sync(ctx context.Context) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	// In this order, a recorded job that is missing from the queue has really gone.
	live, err := s.list(ctx, "")
	if err != nil {
		return err
	}
	jobs, err := queue(ctx)
	if err != nil {
		// Jobs keep waiting through an outage of Slurm, so they keep their places.
		for _, r := range live {
			if isHeld(r) {
				err = errors.Join(err, s.renew(ctx, r))
			}
		}
		return err
	}
	_, err = s.syncJobs(ctx, jobs, live)
	return errors.Join(err, s.dropAbandonedHolds(ctx, jobs, live), s.moveDisplacedHolds(ctx))
}

// syncJobs brings the records of jobs up to date, and releases those among live whose job is not listed.
// It reports whether a job was given something that another reservation has.
func (s *Syncer) syncJobs(ctx context.Context, jobs []job, live []*pb.Reservation) (displaced bool, err error) {
	records := map[string]*pb.Reservation{}
	var errs []error
	for _, r := range live {
		if id := r.GetLabels()[LabelJob]; records[id] != nil {
			errs = append(errs, s.release(ctx, r, "the job is recorded twice"))
		} else if id != "" {
			records[id] = r
		}
	}
	var toRecord []job
	for _, j := range jobs {
		r := records[j.id]
		if j.phase() == running && !j.isRecordedIn(r) {
			toRecord = append(toRecord, j)
			continue
		}
		delete(records, j.id)
		errs = append(errs, j.wrapError(s.syncJob(ctx, j, r)))
	}
	// Ended jobs go first, since the new ones may have their cores.
	replaced := map[string]*pb.Reservation{}
	for _, j := range toRecord {
		replaced[j.id] = records[j.id]
		delete(records, j.id)
	}
	for _, r := range records {
		errs = append(errs, s.release(ctx, r, "Slurm no longer has the job"))
	}
	for _, j := range toRecord {
		r, err := s.record(ctx, j, replaced[j.id])
		displaced, errs = displaced || r.GetDegraded(), append(errs, j.wrapError(err))
	}
	return displaced, errors.Join(errs...)
}

// wrapError names the job in an error.
func (j job) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("job %s: %w", j.id, err)
}

// syncJob handles a job that is waiting, ending or already recorded. Its record may be nil.
func (s *Syncer) syncJob(ctx context.Context, j job, record *pb.Reservation) error {
	phase := j.phase()
	if phase == completing && record != nil {
		phase = ended
		if j.restarts != record.GetAnnotations()[annotationRestarts] {
			phase = waiting
		}
	}
	switch {
	case phase == ended && record != nil:
		return s.release(ctx, record, "the job has ended")
	case phase != waiting:
		return nil
	}
	if t, _ := j.holdComment(); record != nil && t.Key != keyOf(record) {
		if err := s.release(ctx, record, "the job was requeued"); err != nil {
			return err
		}
	}
	return s.keepHold(ctx, j, record != nil)
}

// list returns the cluster's live reservations. more is appended to the label selector.
func (s *Syncer) list(ctx context.Context, more string) ([]*pb.Reservation, error) {
	list, err := s.Client.AllReservations(ctx, &pb.ListReservationsRequest{Source: Source, LabelSelector: LabelCluster + "=" + s.cluster + more})
	return list.GetReservations(), err
}

// get returns the live or last reservation of a name, or nil if there is none that this caller could use.
func (s *Syncer) get(ctx context.Context, key fleet.Key) (*pb.Reservation, error) {
	r, err := s.Client.GetReservation(ctx, &pb.GetReservationRequest{Namespace: key.Namespace, Name: key.Name})
	return r, ignoring(err, pb.ErrorReason_NOT_FOUND, pb.ErrorReason_INVALID_FIELD, pb.ErrorReason_TOO_LARGE, pb.ErrorReason_FORBIDDEN)
}

func (s *Syncer) release(ctx context.Context, r *pb.Reservation, why string) error {
	err := release(ctx, s.Client, r)
	if err == nil {
		s.Log.Info("released", "reservation", keyOf(r).String(), "why", why)
	}
	return err
}

func release(ctx context.Context, c *client.Client, r *pb.Reservation) error {
	_, err := c.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	return ignoring(err, alreadyEnded...)
}

// alreadyEnded are the answers to a change of a reservation that has ended or been replaced since it was read.
var alreadyEnded = []pb.ErrorReason{pb.ErrorReason_NOT_FOUND, pb.ErrorReason_ENDED, pb.ErrorReason_HOLD_EXPIRED, pb.ErrorReason_GUARD_MISMATCH}

// ignoring returns nil for an error with one of the expected reasons.
func ignoring(err error, expected ...pb.ErrorReason) error {
	if slices.Contains(expected, client.ErrorReason(err)) {
		return nil
	}
	return err
}
