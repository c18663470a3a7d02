package agent

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/job"
	"github.com/topoplace/topoplace/service/fleet"
)

// tender compares a direct node's reservations with its processes.
type tender struct {
	*Agent
	processes *job.Table
	// missed holds the uids of reservations whose processes the last round did not find.
	missed map[string]bool
	// problems holds those that have been logged, by reservation uid.
	problems map[string]string
}

// tend releases what has finished, and returns the GPUs in foreign use.
func (t *tender) tend(ctx context.Context) ([]fleet.ForeignUse, error) {
	if err := t.reap(ctx); err != nil || t.GPUs == nil {
		return nil, err
	}
	return t.foreignUses(ctx)
}

func (t *tender) reservations(ctx context.Context) ([]*pb.Reservation, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var all []*pb.Reservation
	request := &pb.ListReservationsRequest{Node: t.Node, Source: job.Source}
	for {
		page, err := t.Client.ListReservations(ctx, request)
		if err != nil {
			return nil, err
		}
		all = append(all, page.GetReservations()...)
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			return all, nil
		}
	}
}

// reap releases a reservation when two rounds in a row find none of its
// processes. One scan can miss a process that forks and exits while it runs.
func (t *tender) reap(ctx context.Context) error {
	reservations, err := t.reservations(ctx)
	if err != nil {
		return err
	}
	missed, problems := map[string]bool{}, map[string]string{}
	defer func() { t.missed, t.problems = missed, problems }()
	for _, r := range reservations {
		gone, err := t.processes.Gone(r.GetAnnotations())
		if missed[r.GetUid()] = gone; gone && t.missed[r.GetUid()] {
			err = t.release(ctx, r)
		}
		if err != nil {
			if problems[r.GetUid()] = err.Error(); t.problems[r.GetUid()] != err.Error() {
				t.Log.Warn("keeping a reservation", "namespace", r.GetNamespace(), "name", r.GetName(), "because", err)
			}
		}
	}
	return nil
}

func (t *tender) release(ctx context.Context, r *pb.Reservation) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := t.Client.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	if err == nil {
		t.Log.Info("released, since its processes are gone", "namespace", r.GetNamespace(), "name", r.GetName())
	}
	return err
}

// foreignUses lists the processes before the reservations, so that a job that starts in between is not taken for a stranger.
func (t *tender) foreignUses(ctx context.Context) ([]fleet.ForeignUse, error) {
	users, err := t.GPUs.Processes(ctx)
	if err != nil || len(users) == 0 {
		return nil, err
	}
	runs, err := t.reservations(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := t.Client.GetNode(ctx, &pb.GetNodeRequest{Name: t.Node})
	if err != nil {
		return nil, err
	}
	var uses []fleet.ForeignUse
	for _, user := range users {
		if t.processes.Exited(user.PID) {
			continue
		}
		for _, device := range node.GetMachine().GetDevices() {
			ref := fleet.DeviceRef{Resource: device.GetResource(), ID: device.GetId()}
			if device.GetPciAddress() == user.PCIAddress && !t.entitled(user.PID, ref, node, runs) {
				name, command := t.processes.Describe(user.PID)
				uses = append(uses, fleet.ForeignUse{DeviceRef: ref, User: name, Command: command, PID: user.PID})
			}
		}
	}
	slices.SortFunc(uses, func(a, b fleet.ForeignUse) int { return cmp.Or(a.Compare(b.DeviceRef), cmp.Compare(a.PID, b.PID)) })
	// One user a device withholds it. Naming each would rewrite the node whenever a worker comes or goes.
	return slices.CompactFunc(uses, func(a, b fleet.ForeignUse) bool { return a.DeviceRef == b.DeviceRef }), nil
}

// entitled reports whether a process may belong to a holder of the device.
// Only a wrapped command's processes can be told from others.
func (t *tender) entitled(pid int, device fleet.DeviceRef, node *pb.Node, runs []*pb.Reservation) bool {
	for _, holder := range node.GetMembers() {
		if !holds(holder.GetMember(), device) {
			continue
		}
		i := slices.IndexFunc(runs, func(r *pb.Reservation) bool {
			return r.GetNamespace() == holder.GetNamespace() && r.GetName() == holder.GetName()
		})
		if i < 0 || t.processes.MayBelong(pid, runs[i].GetAnnotations()) {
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
