package wrapper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet"
)

var notInName = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// reserve returns the node as it was just before the reservation was granted.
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
	}
	var node *pb.Node
	var reservation *pb.Reservation
	err = client.Await(ctx, c.WaitTimeout, c.announceWait, func() (again bool, err error) {
		node, reservation, err = c.attempt(ctx, request)
		return c.Wait && (client.NoRoom(err) && !c.exceeds(node) || client.Unanswered(err) || errors.Is(err, errOtherBoot)), err
	})
	return node, reservation, err
}

func (c *Command) announceWait(err error) { c.Inform("Waiting: " + reason(err)) }

// errOtherBoot refuses a node with another boot id, whose agent would release the reservation at once.
var errOtherBoot = errors.New("it is another machine, or its agent has not reported since this one started")

func (c *Command) attempt(ctx context.Context, request *pb.ReserveRequest) (*pb.Node, *pb.Reservation, error) {
	node, err := c.Client.GetNode(ctx, &pb.GetNodeRequest{Name: c.Node})
	switch {
	case status.Code(err) == codes.NotFound:
		return nil, nil, fmt.Errorf("the server has no node %s; start 'topoplace agent' on this machine, or give its name with --node", c.Node)
	case err != nil:
		return nil, nil, err
	case node.GetKind() != string(fleet.KindDirect):
		return nil, nil, fmt.Errorf("node %s is of the kind %s; commands can be pinned only on a direct node", c.Node, node.GetKind())
	case node.GetBootId() != "" && node.GetBootId() != c.processes.BootID():
		return node, nil, fmt.Errorf("node %s has another boot id: %w", c.Node, errOtherBoot)
	}
	reservation, err := c.Client.Reserve(ctx, request)
	switch {
	case err != nil:
		return node, nil, err
	case job.MarkOf(reservation.GetAnnotations()) != c.mark:
		// Reserve answers a repeated name and workload with the live reservation, which is another command's.
		return node, nil, fmt.Errorf("the name %s is taken by another reservation", request.GetName())
	case reservation.GetState() != "active":
		return node, nil, fmt.Errorf("the reservation %s was %s before the command could start", request.GetName(), reservation.GetState())
	}
	for _, warning := range reservation.GetWarnings() {
		c.Warn(warning)
	}
	return node, reservation, nil
}

// exceeds reports whether even the empty node would be too small. Devices
// count as present while they are withheld, since they may come back.
func (c *Command) exceeds(node *pb.Node) bool {
	wanted, errWanted := convert.Resources(c.Workload.GetGroups()[0].GetResources())
	allocatable, errAllocatable := convert.Resources(node.GetAllocatable())
	if errWanted != nil || errAllocatable != nil {
		return false
	}
	devices := map[string]int64{}
	for _, device := range node.GetMachine().GetDevices() {
		devices[device.GetResource()] += fleet.Whole
	}
	for _, amount := range wanted {
		if amount.Value > max(allocatable.Get(amount.Resource), devices[amount.Resource]) {
			return true
		}
	}
	return false
}
