// Package enforce holds the processes of a direct node to its reservations.
//
// Package wrapper starts a command inside a reservation, pin confines it, and
// job recognizes its processes. The agent's Reconciler does what is left when a
// wrapper has died, and finds the GPUs that are used without a reservation.
package enforce

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/fleet"
)

// roundTimeout gives up on a server or an nvidia-smi that has stopped answering.
const roundTimeout = time.Minute

// GPUs lists the processes that compute on the node's GPUs.
type GPUs interface {
	Processes(context.Context) ([]discover.GPUProcess, error)
}

// Reconciler compares a direct node's reservations with its processes, in rounds. GPUs may be nil.
type Reconciler struct {
	Client    pb.PlacementServiceClient
	Node      string
	Processes *job.Table
	GPUs      GPUs
	Log       *slog.Logger

	// missed holds the uids of reservations whose processes the last round did not find.
	missed map[string]bool
	// logged holds the problem that was last logged for each reservation's uid.
	logged map[string]string
}

// Reconcile releases the reservations of commands that have ended, and returns the GPUs that are used without one.
func (c *Reconciler) Reconcile(ctx context.Context) ([]fleet.ForeignUse, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if err := c.releaseFinished(ctx); err != nil || c.GPUs == nil {
		return nil, err
	}
	return c.foreignUses(ctx)
}

// runs lists the node's reservations that wrap a command.
func (c *Reconciler) runs(ctx context.Context) ([]*pb.Reservation, error) {
	var all []*pb.Reservation
	request := &pb.ListReservationsRequest{Node: c.Node, Source: job.Source}
	for {
		page, err := c.Client.ListReservations(ctx, request)
		if err != nil {
			return nil, err
		}
		all = append(all, page.GetReservations()...)
		request.PageToken = page.GetNextPageToken()
		if request.PageToken == "" {
			return all, nil
		}
	}
}

// releaseFinished releases a reservation when two rounds in a row find none of its
// processes. One scan can miss a process that forks and exits while the scan runs.
func (c *Reconciler) releaseFinished(ctx context.Context) error {
	runs, err := c.runs(ctx)
	if err != nil {
		return err
	}
	missed, logged := map[string]bool{}, map[string]string{}
	for _, r := range runs {
		gone, err := c.Processes.Gone(r.GetAnnotations())
		missed[r.GetUid()] = gone
		if gone && c.missed[r.GetUid()] {
			err = c.release(ctx, r)
		}
		if err == nil {
			continue
		}
		logged[r.GetUid()] = err.Error()
		if c.logged[r.GetUid()] != err.Error() {
			c.Log.Warn("keeping a reservation", "namespace", r.GetNamespace(), "name", r.GetName(), "because", err)
		}
	}
	c.missed, c.logged = missed, logged
	return nil
}

func (c *Reconciler) release(ctx context.Context, r *pb.Reservation) error {
	_, err := c.Client.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	if err == nil {
		c.Log.Info("released, since its processes are gone", "namespace", r.GetNamespace(), "name", r.GetName())
	}
	return err
}

// foreignUses lists the processes before the reservations, so that a job that starts in between does not count as foreign.
func (c *Reconciler) foreignUses(ctx context.Context) ([]fleet.ForeignUse, error) {
	users, err := c.GPUs.Processes(ctx)
	if err != nil || len(users) == 0 {
		return nil, err
	}
	runs, err := c.runs(ctx)
	if err != nil {
		return nil, err
	}
	node, err := c.Client.GetNode(ctx, &pb.GetNodeRequest{Name: c.Node})
	if err != nil {
		return nil, err
	}
	var uses []fleet.ForeignUse
	for _, user := range users {
		if c.Processes.Exited(user.PID) {
			continue
		}
		// The driver names only the GPU, so a process on one MIG instance may be on any of its siblings.
		var devices []fleet.DeviceRef
		for _, device := range node.GetMachine().GetDevices() {
			if device.GetPciAddress() == user.PCIAddress {
				devices = append(devices, fleet.DeviceRef{Resource: device.GetResource(), ID: device.GetId()})
			}
		}
		if slices.ContainsFunc(devices, func(device fleet.DeviceRef) bool { return c.mayUse(user.PID, device, node, runs) }) {
			continue
		}
		name, command := c.Processes.Describe(user.PID)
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
func (c *Reconciler) mayUse(pid int, device fleet.DeviceRef, node *pb.Node, runs []*pb.Reservation) bool {
	for _, holder := range node.GetMembers() {
		if !holds(holder.GetMember(), device) {
			continue
		}
		i := slices.IndexFunc(runs, func(r *pb.Reservation) bool {
			return r.GetNamespace() == holder.GetNamespace() && r.GetName() == holder.GetName()
		})
		if i < 0 || c.Processes.MayBelong(pid, runs[i].GetAnnotations()) {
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
