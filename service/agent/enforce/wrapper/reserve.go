package wrapper

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// waiterTTL is how long a command's place in line outlasts its wrapper.
const waiterTTL = 30 * time.Second

// reserve returns an active reservation, and the node as it was about when that was granted.
func (c *Command) reserve(ctx context.Context) (*pb.Node, *pb.Reservation, error) {
	annotations, err := c.processes.Annotations(c.mark)
	if err != nil {
		return nil, nil, err
	}
	program := notInName.ReplaceAllString(filepath.Base(c.Args[0]), "-")
	request := &pb.ReserveRequest{
		Name:      cmp.Or(c.Name, fmt.Sprintf("run-%.32s-%08x", program, uint32(c.mark>>2))),
		Namespace: c.Namespace, Workload: c.Workload, Nodes: []string{c.Node},
		Source: job.Source, Annotations: annotations, RequestId: c.mark.String(),
		Wait: c.Wait, Preempt: c.Preempt, TimeLimit: convert.DurationProto(c.TimeLimit),
	}
	if c.Wait {
		request.Ttl = convert.DurationProto(waiterTTL)
	}
	var node *pb.Node
	var reservation *pb.Reservation
	deadline := client.Deadline(c.WaitTimeout)
	err = client.Await(ctx, c.WaitTimeout, c.announceWait, func() (again bool, err error) {
		node, reservation, err = c.attempt(ctx, request, deadline)
		// A wrapper that was suspended or cut off for long has lost its place, and joins the line anew.
		if client.ErrorReason(err) == pb.ErrorReason_HOLD_EXPIRED {
			request.RequestId = rand.Text()
			return true, err
		}
		return c.Wait && (client.Unanswered(err) || errors.Is(err, errOtherBoot)), err
	})
	return node, reservation, err
}

func (c *Command) announceWait(err error) { c.Inform("Waiting: " + reason(err)) }

// errOtherBoot refuses a node with another boot id, whose agent would release the reservation at once.
var errOtherBoot = errors.New("it is another machine, or its agent has not reported since this one started")

func (c *Command) attempt(ctx context.Context, request *pb.ReserveRequest, deadline time.Time) (*pb.Node, *pb.Reservation, error) {
	node, err := c.ownNode(ctx)
	if err != nil {
		return nil, nil, err
	}
	r, err := c.Client.Reserve(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	// Reserve answers a repeated name and workload with the live reservation, which is another command's.
	if job.MarkOf(r.GetAnnotations()) != c.mark {
		return nil, nil, fmt.Errorf("the name %s is taken by another reservation", request.GetName())
	}
	for _, warning := range r.GetWarnings() {
		c.Warn(warning)
	}
	if r.GetWaiting() != nil {
		r, err = c.Client.WaitInLine(ctx, r, deadline, func(standing string) { c.Inform("Waiting: " + standing) })
		if err == nil {
			node, err = c.ownNode(ctx) // Its devices may have been numbered anew meanwhile.
		}
	}
	// Confirm also says how a reservation has ended.
	if err == nil && r.GetState() != "active" {
		r, err = c.Client.Confirm(ctx, &pb.ConfirmRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	}
	return node, r, err
}

func (c *Command) ownNode(ctx context.Context) (*pb.Node, error) {
	node, err := c.Client.GetNode(ctx, &pb.GetNodeRequest{Name: c.Node})
	switch {
	case status.Code(err) == codes.NotFound:
		return nil, fmt.Errorf("the server has no node %s; start 'topoplace agent' on this machine, or give its name with --node", c.Node)
	case err != nil:
		return nil, err
	case node.GetKind() != string(fleet.KindDirect):
		return nil, fmt.Errorf("node %s is of the kind %s; commands can be pinned only on a direct node", c.Node, node.GetKind())
	case node.GetBootId() != "" && node.GetBootId() != c.processes.BootID():
		return nil, fmt.Errorf("node %s has another boot id: %w", c.Node, errOtherBoot)
	}
	return node, nil
}
