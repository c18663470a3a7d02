package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/observe"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// callTimeout gives up on a server that has stopped answering.
const callTimeout = 30 * time.Second

// session is what the agent knows, and what it believes the server to have.
type session struct {
	*Agent

	report       *fleet.Report
	foreign      []fleet.ForeignUse
	foreignKnown bool
	// reconciler is nil on a kubelet node.
	reconciler *enforce.Reconciler
	pinned     []*pb.PinnedPod

	// sentNode and sentAllocations are nil where the server may not have them.
	sentNode        *pb.ReportNodeRequest
	sentAllocations *pb.ReportAllocationsRequest
	// accepted is set once the server has taken a report.
	accepted bool
	// kubeletDown is set while the kubelet cannot be read, or on an NRI node the runtime.
	kubeletDown bool
	// connection is the one to the kubelet during which the report was last described.
	connection int
	warnings   []string
}

// sync sends what has changed. When a heartbeat is due it is sent too, unless
// the kubelet cannot be read or containers cannot be placed: such a node should go stale.
func (s *session) sync(ctx context.Context, due bool) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var state *observe.State
	if s.Observer != nil {
		var err error
		state, err = s.Observer.Read(ctx)
		s.kubeletDown = err != nil
		if err != nil {
			return fmt.Errorf("reading the kubelet: %w", err)
		}
		if err := s.describeAfterRestart(ctx, state); err != nil {
			return err
		}
	}
	if s.Containers != nil {
		var err error
		s.pinned, err = s.Containers.Pods()
		s.kubeletDown = err != nil
		if err != nil {
			return err
		}
		if due && s.accepted && !s.reconciler.Following() {
			s.sentNode = nil // The server may be back with an older report.
			return errors.New("the server's plans for this node do not arrive")
		}
	}
	if due && s.sentNode != nil {
		if err := s.heartbeat(ctx); err != nil {
			return err
		}
	}
	if err := s.sendNode(ctx, state); err != nil {
		return err
	}
	// An unchanged observation is sent with each heartbeat, so that the server can drop
	// its predictions for pods that never arrived. Otherwise it writes nothing.
	return s.sendAllocations(ctx, state, due && state != nil)
}

// describeAfterRestart reads the settings again, because a kubelet takes new ones when it starts.
func (s *session) describeAfterRestart(ctx context.Context, state *observe.State) error {
	if state.Connection == s.connection {
		return nil
	}
	report, err := s.Describe(ctx)
	if err != nil {
		return err
	}
	s.report, s.connection = report, state.Connection
	return nil
}

func (s *session) heartbeat(ctx context.Context) error {
	request := &pb.HeartbeatRequest{Name: s.Node, BootId: s.BootID}
	if s.Meter != nil {
		request.Use = s.Meter.Use(s.Interval + 2*time.Second)
	}
	reply, err := s.Client.Heartbeat(ctx, request)
	if status.Code(err) == codes.InvalidArgument && request.Use != nil {
		// A server of an earlier release knows no measurements, and the node must not go stale for that.
		request.Use = nil
		reply, err = s.Client.Heartbeat(ctx, request)
	}
	// After an outage the server may run from a backup, with an older report of this same boot.
	if err != nil && status.Code(err) != codes.ResourceExhausted || reply.GetReportNeeded() {
		s.sentNode = nil
	}
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func (s *session) sendNode(ctx context.Context, state *observe.State) error {
	report := *s.report
	report.Interval, report.BootID, report.Observes = s.Interval, s.BootID, state != nil
	if state != nil && report.Kubelet != nil {
		config := *report.Kubelet
		config.Contradictions = slices.Concat(config.Contradictions, state.Contradictions(report.Machine, &config))
		report.Kubelet = &config
		for _, contradiction := range config.Contradictions {
			report.Warnings = append(slices.Clip(report.Warnings), fleet.NewReason(fleet.ReasonSettingContradicted, contradiction).Text(nil))
		}
	}
	request := convert.ReportProto(s.Node, &report)
	request.AgentVersion = s.Version
	if state != nil {
		request.Machine = convert.MachineProto(new(observe.Advertised(report.Machine.Hardware, state.Devices)))
	}
	if proto.Equal(request, s.sentNode) {
		return nil
	}
	s.sentNode, s.sentAllocations = nil, nil
	reply, err := s.Client.ReportNode(ctx, request)
	if err != nil {
		return err
	}
	s.sentNode, s.accepted = request, true
	s.Log.Info("reported", "node", s.Node, "revision", reply.GetRevision(), "changed", reply.GetChanged(),
		"cpus", len(request.Machine.GetCpus()), "devices", len(request.Machine.GetDevices()))
	s.logWarnings(slices.Concat(report.Warnings, reply.GetWarnings()))
	return nil
}

func (s *session) sendAllocations(ctx context.Context, state *observe.State, evenUnchanged bool) error {
	request := &pb.ReportAllocationsRequest{Name: s.Node, BootId: s.BootID, AgentVersion: s.Version}
	switch {
	case state != nil:
		request.Pods, request.MemoryGroups, request.PinnedPods = state.Pods, state.MemoryGroups, s.pinned
	case s.foreignKnown:
		request.ForeignUses = convert.ForeignUsesProto(s.foreign)
	default:
		// Saying "nothing" before having looked would free GPUs that are in use.
		return nil
	}
	if !evenUnchanged && proto.Equal(request, s.sentAllocations) {
		return nil
	}
	s.sentAllocations = nil
	reply, err := s.Client.ReportAllocations(ctx, request)
	if err != nil {
		return err
	}
	s.sentAllocations = request
	s.logWarnings(reply.GetWarnings())
	return nil
}

// logWarnings logs those that were not logged lately.
func (s *session) logWarnings(warnings []string) {
	const remembered = 256
	for _, warning := range warnings {
		if !slices.Contains(s.warnings, warning) {
			s.Log.Warn(warning)
			s.warnings = append(s.warnings[max(0, len(s.warnings)-remembered):], warning)
		}
	}
}
