package enforce

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

// roundTimeout gives up on a server or an nvidia-smi that has stopped answering.
const roundTimeout = time.Minute

// GPUs lists the processes that compute on the node's GPUs.
type GPUs interface {
	Processes(context.Context) ([]discover.GPUProcess, error)
}

// Sweeper ends, in rounds, the reservations and commands that have lost each other, and finds
// the GPUs that are used without a reservation. GPUs may be nil.
type Sweeper struct {
	Client    *client.Client
	Node      string
	Processes *job.Table
	GPUs      GPUs
	Log       *slog.Logger

	// missed holds the uids of reservations whose processes the last round did not find.
	missed map[string]bool
	// logged holds the problem that was last logged for each reservation's uid.
	logged map[string]string
	// stopping holds when each ended reservation, by uid, was first seen to have processes.
	stopping map[string]time.Time
}

// Sweep releases the reservations of commands that have ended, stops the commands of
// reservations that have, and returns the GPUs that are used without a reservation.
func (s *Sweeper) Sweep(ctx context.Context) ([]fleet.ForeignUse, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	runs, err := Runs(ctx, s.Client, s.Node, false)
	if err != nil {
		return nil, err
	}
	s.releaseFinished(ctx, runs)
	if err := s.stopReleased(ctx, runs); err != nil || s.GPUs == nil {
		return nil, err
	}
	return s.foreignUses(ctx)
}

// Runs lists a node's reservations that wrap a command: the live ones, and if asked those that ended lately.
func Runs(ctx context.Context, c *client.Client, node string, includeEnded bool) ([]*pb.Reservation, error) {
	list, err := c.AllReservations(ctx, &pb.ListReservationsRequest{Node: node, Source: job.Source, IncludeEnded: includeEnded})
	return list.GetReservations(), err
}

// Unreserved removes the processes that belong to one of the live reservations among runs.
func Unreserved(processes []job.Process, runs []*pb.Reservation) []job.Process {
	return slices.DeleteFunc(processes, func(p job.Process) bool {
		return slices.ContainsFunc(runs, func(r *pb.Reservation) bool {
			return r.GetEndTime() == nil && job.MarkOf(r.GetAnnotations()).SameJob(p.Mark)
		})
	})
}

func notEvicted(runs []*pb.Reservation) []*pb.Reservation {
	return slices.DeleteFunc(slices.Clone(runs), func(r *pb.Reservation) bool { return r.GetEviction() != nil })
}

// stopReleased stops the commands that run on after their reservations have been ended or evicted. A command whose
// reservation the server does not know is left alone, since the server may run from an older backup.
func (s *Sweeper) stopReleased(ctx context.Context, live []*pb.Reservation) error {
	marked, _ := s.Processes.AllMarked() // Off Linux there is no table, and no command.
	marked = Unreserved(marked, notEvicted(live))
	if !slices.ContainsFunc(marked, func(p job.Process) bool { return p.Role != job.Wrapper }) {
		s.stopping = nil
		return nil
	}
	// This list is later than the scan, so it has the reservation of every command that was found.
	runs, err := Runs(ctx, s.Client, s.Node, true)
	if err != nil {
		return err
	}
	// Anyone can write another's mark in a reservation and release that, so a live one always wins.
	marked = Unreserved(marked, notEvicted(runs))
	stopping := map[string]time.Time{}
	for _, r := range runs {
		mark := job.MarkOf(r.GetAnnotations())
		if !slices.ContainsFunc(marked, func(p job.Process) bool { return p.Mark.SameJob(mark) && p.Role != job.Wrapper }) {
			continue
		}
		since, known := s.stopping[r.GetUid()]
		var err error
		switch {
		case !known:
			since = time.Now()
			s.Log.Info("stopping a command whose reservation has been ended or evicted", "namespace", r.GetNamespace(), "name", r.GetName())
			// A wrapper sends SIGTERM itself, and many programs skip their clean-up at a second one.
			if !slices.ContainsFunc(marked, func(p job.Process) bool { return p.Mark.SameJob(mark) && p.Role == job.Wrapper }) {
				err = s.Processes.Signal(mark, syscall.SIGTERM)
			}
		case time.Since(since) >= job.StopGrace:
			_ = s.Processes.Signal(mark, syscall.SIGKILL) // It fails where SIGTERM did, which was logged.
		}
		if err != nil {
			s.Log.Warn("cannot stop a command; that needs CAP_KILL or its user", "namespace", r.GetNamespace(), "name", r.GetName(), "error", err)
		}
		stopping[r.GetUid()] = since
	}
	s.stopping = stopping
	return nil
}

// releaseFinished releases a reservation when two rounds in a row find none of its
// processes. One scan can miss a process that forks and exits while the scan runs.
func (s *Sweeper) releaseFinished(ctx context.Context, runs []*pb.Reservation) {
	missed, logged := map[string]bool{}, map[string]string{}
	for _, r := range runs {
		gone, err := s.Processes.Gone(r.GetAnnotations())
		missed[r.GetUid()] = gone
		if gone && s.missed[r.GetUid()] {
			err = s.release(ctx, r)
		}
		if err == nil {
			continue
		}
		logged[r.GetUid()] = err.Error()
		if s.logged[r.GetUid()] != err.Error() {
			s.Log.Warn("keeping a reservation", "namespace", r.GetNamespace(), "name", r.GetName(), "because", err)
		}
	}
	s.missed, s.logged = missed, logged
}

func (s *Sweeper) release(ctx context.Context, r *pb.Reservation) error {
	_, err := s.Client.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	if err == nil {
		s.Log.Info("released, since its processes are gone", "namespace", r.GetNamespace(), "name", r.GetName())
	}
	return err
}

// foreignUses lists the processes before the reservations, so that a job that starts in between does not count as foreign.
func (s *Sweeper) foreignUses(ctx context.Context) ([]fleet.ForeignUse, error) {
	users, err := s.GPUs.Processes(ctx)
	if err != nil || len(users) == 0 {
		return nil, err
	}
	runs, err := Runs(ctx, s.Client, s.Node, false)
	if err != nil {
		return nil, err
	}
	node, err := s.Client.GetNode(ctx, &pb.GetNodeRequest{Name: s.Node})
	if err != nil {
		return nil, err
	}
	var uses []fleet.ForeignUse
	for _, user := range users {
		if s.Processes.Exited(user.PID) {
			continue
		}
		// The driver names only the GPU, so a process on one MIG instance may be on any of its siblings.
		var devices []fleet.DeviceRef
		for _, device := range node.GetMachine().GetDevices() {
			if device.GetPciAddress() == user.PCIAddress {
				devices = append(devices, fleet.DeviceRef{Resource: device.GetResource(), ID: device.GetId()})
			}
		}
		if slices.ContainsFunc(devices, func(device fleet.DeviceRef) bool { return s.mayUse(user.PID, device, node, runs) }) {
			continue
		}
		name, command := s.Processes.Describe(user.PID)
		for _, device := range devices {
			uses = append(uses, fleet.ForeignUse{DeviceRef: device, User: name, Command: command, PID: user.PID})
		}
	}
	slices.SortFunc(uses, func(a, b fleet.ForeignUse) int { return cmp.Or(a.Compare(b.DeviceRef), cmp.Compare(a.PID, b.PID)) })
	// One process is enough to withhold a device. Naming them all would rewrite the node whenever a worker comes or goes.
	return slices.CompactFunc(uses, func(a, b fleet.ForeignUse) bool { return a.DeviceRef == b.DeviceRef }), nil
}

// mayUse reports whether a process may belong to a holder of the device.
// Only a wrapped command's processes can be told from others.
func (s *Sweeper) mayUse(pid int, device fleet.DeviceRef, node *pb.Node, runs []*pb.Reservation) bool {
	for _, holder := range node.GetMembers() {
		if !holds(holder.GetMember(), device) {
			continue
		}
		i := slices.IndexFunc(runs, func(r *pb.Reservation) bool {
			return r.GetNamespace() == holder.GetNamespace() && r.GetName() == holder.GetName()
		})
		if i < 0 || s.Processes.MayBelong(pid, runs[i].GetAnnotations()) {
			return true
		}
	}
	return false
}

func holds(member *pb.Member, device fleet.DeviceRef) bool {
	for _, container := range member.GetContainers() {
		for _, grant := range container.GetDevices() {
			if grant.GetResource() == device.Resource && grant.GetId() == device.ID {
				return true
			}
		}
	}
	return false
}
