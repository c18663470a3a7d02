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

// Keeper makes the ledger follow one cluster's queue. It is for one goroutine at a time.
type Keeper struct {
	Client *client.Client
	// Namespace is for the jobs that came without a reservation.
	Namespace string
	Log       *slog.Logger

	cluster string
}

func (k *Keeper) connect(ctx context.Context) error {
	if k.cluster != "" {
		return nil
	}
	c, err := askController(ctx)
	if err != nil {
		return err
	}
	if uid := os.Geteuid(); uid != 0 && strconv.Itoa(uid) != c.uid {
		return ErrUnprivileged
	}
	k.cluster = c.cluster
	return nil
}

// Hook brings one job up to date, as it starts or ends.
func (k *Keeper) Hook(ctx context.Context, id string) error {
	if err := k.connect(ctx); err != nil {
		return err
	}
	records, err := k.list(ctx, ","+LabelJob+"="+id)
	if err != nil {
		return err
	}
	jobs, err := queue(ctx, "--jobs="+id)
	if err != nil {
		return err
	}
	// The id of an array's last task also selects the other tasks.
	jobs = slices.DeleteFunc(jobs, func(j job) bool { return j.id != id })
	if displaced, err := k.follow(ctx, jobs, records); err != nil || !displaced {
		return err
	}
	return k.moveDisplacedHolds(ctx)
}

// Sync brings every job up to date, and renews the holds of those that wait.
// One job's failure does not stop the others.
func (k *Keeper) Sync(ctx context.Context) error {
	if err := k.connect(ctx); err != nil {
		return err
	}
	// In this order, a recorded job that is missing from the queue has really gone.
	live, err := k.list(ctx, "")
	if err != nil {
		return err
	}
	jobs, err := queue(ctx)
	if err != nil {
		// Jobs keep waiting through an outage of Slurm, so they keep their places.
		for _, r := range live {
			if isHeld(r) {
				err = errors.Join(err, k.renew(ctx, r))
			}
		}
		return err
	}
	_, err = k.follow(ctx, jobs, live)
	return errors.Join(err, k.dropAbandonedHolds(ctx, jobs, live), k.moveDisplacedHolds(ctx))
}

// follow settles jobs, and releases any record among live that is of none of them.
// It reports whether a job was given something that another reservation has.
func (k *Keeper) follow(ctx context.Context, jobs []job, live []*pb.Reservation) (displaced bool, err error) {
	records := map[string]*pb.Reservation{}
	var errs []error
	for _, r := range live {
		if id := r.GetLabels()[LabelJob]; records[id] != nil {
			errs = append(errs, k.release(ctx, r, "the job is recorded twice"))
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
		errs = append(errs, j.blame(k.settle(ctx, j, r)))
	}
	// Ended jobs go first, since the new ones may have their cores.
	replaced := map[string]*pb.Reservation{}
	for _, j := range toRecord {
		replaced[j.id] = records[j.id]
		delete(records, j.id)
	}
	for _, r := range records {
		errs = append(errs, k.release(ctx, r, "Slurm no longer has the job"))
	}
	for _, j := range toRecord {
		r, err := k.record(ctx, j, replaced[j.id])
		displaced, errs = displaced || r.GetDegraded(), append(errs, j.blame(err))
	}
	return displaced, errors.Join(errs...)
}

func (j job) blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("job %s: %w", j.id, err)
}

// settle deals with a job that needs no new record. Its record may be nil.
func (k *Keeper) settle(ctx context.Context, j job, record *pb.Reservation) error {
	phase := j.phase()
	if phase == completing && record != nil {
		if phase = over; j.restarts != record.GetAnnotations()[noteRestarts] {
			phase = waiting
		}
	}
	switch {
	case phase == over && record != nil:
		return k.release(ctx, record, "the job has ended")
	case phase != waiting:
		return nil
	}
	if t, _ := j.ticket(); record != nil && t.Key != keyOf(record) {
		if err := k.release(ctx, record, "the job was requeued"); err != nil {
			return err
		}
	}
	return k.keepPlace(ctx, j, record != nil)
}

// list returns the cluster's live reservations that also meet more, which continues a selector.
func (k *Keeper) list(ctx context.Context, more string) ([]*pb.Reservation, error) {
	list, err := k.Client.AllReservations(ctx, &pb.ListReservationsRequest{Source: Source, LabelSelector: LabelCluster + "=" + k.cluster + more})
	return list.GetReservations(), err
}

// get returns the live or last reservation of a name, or nil if there is none that this caller could use.
func (k *Keeper) get(ctx context.Context, key fleet.Key) (*pb.Reservation, error) {
	r, err := k.Client.GetReservation(ctx, &pb.GetReservationRequest{Namespace: key.Namespace, Name: key.Name})
	return r, unless(err, pb.ErrorReason_NOT_FOUND, pb.ErrorReason_INVALID_FIELD, pb.ErrorReason_TOO_LARGE, pb.ErrorReason_FORBIDDEN)
}

func (k *Keeper) release(ctx context.Context, r *pb.Reservation, why string) error {
	err := release(ctx, k.Client, r)
	if err == nil {
		k.Log.Info("released", "reservation", keyOf(r).String(), "why", why)
	}
	return err
}

func release(ctx context.Context, c *client.Client, r *pb.Reservation) error {
	_, err := c.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	return unless(err, overtaken...)
}

// overtaken are the answers to a change of a reservation that has ended or been replaced since it was read.
var overtaken = []pb.ErrorReason{pb.ErrorReason_NOT_FOUND, pb.ErrorReason_ENDED, pb.ErrorReason_HOLD_EXPIRED, pb.ErrorReason_GUARD_MISMATCH}

// noRoom are the refusals that other work's ending may cure.
var noRoom = []pb.ErrorReason{pb.ErrorReason_NO_FIT, pb.ErrorReason_SEARCH_LIMIT, pb.ErrorReason_QUOTA_EXCEEDED, pb.ErrorReason_PAUSED}

func unless(err error, expected ...pb.ErrorReason) error {
	if slices.Contains(expected, client.ErrorReason(err)) {
		return nil
	}
	return err
}
