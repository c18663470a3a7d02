package convert

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Report checks and builds the agent's layer of a node. It does not look at the node's name.
func Report(r *pb.ReportNodeRequest) (*fleet.Report, error) {
	machine, err := Machine(r.GetMachine())
	if err != nil {
		return nil, fleet.Under("machine", err)
	}
	if err := checkReport(r); err != nil {
		return nil, err
	}
	report := ReportOn(machine, r)
	switch {
	case report.NRI && report.Kubelet != nil:
		return nil, fleet.Invalid("nri", "cannot be combined with kubelet settings, which say that the kubelet chooses")
	case report.NRI && report.System.CPUs.Overlap(machine.Online) == 0:
		return nil, fleet.Invalid("systemReserve.cpus", "an NRI node must keep an online CPU, so that its shared containers always have one")
	}
	return report, nil
}

// ReportOn builds a report that was once accepted, on its machine. It checks nothing, and ignores the request's own machine.
func ReportOn(machine *fleet.Machine, r *pb.ReportNodeRequest) *fleet.Report {
	reserve := r.GetSystemReserve()
	return &fleet.Report{
		Labels: r.GetLabels(), Taints: Map(r.GetTaints(), taintOf), Machine: machine, Kubelet: kubeletOf(r.GetKubelet()),
		MaxPods: int(r.GetMaxPods()), Interval: r.GetReportInterval().AsDuration(),
		BootID: r.GetBootId(), Observes: r.GetObservesKubelet(), NRI: r.GetNri(), Warnings: r.GetWarnings(),
		System: fleet.SystemReserve{
			CPUs: valueOf(fleet.ParseCPUSet(reserve.GetCpus())), Memory: amountOf(fleet.ResourceMemory, reserve.GetMemory()),
			GrantIsolated: reserve.GetGrantIsolatedCpus(),
		},
	}
}

// MaxDuration bounds a hold's ttl and an agent's interval.
const MaxDuration = 365 * 24 * time.Hour

// Duration reads an optional interval. An absent one is zero, and a given one must be positive.
func Duration(field string, d *durationpb.Duration) (time.Duration, error) {
	if d == nil {
		return 0, nil
	}
	if value := d.AsDuration(); d.IsValid() && value > 0 && value <= MaxDuration {
		return value, nil
	}
	return 0, fleet.Invalid(field, "must be more than zero and at most a year, or left out")
}

// DurationProto is the inverse of Duration.
func DurationProto(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}

// ReportProto is the inverse of Report. A report without a machine gives a request without one.
func ReportProto(name string, r *fleet.Report) *pb.ReportNodeRequest {
	out := &pb.ReportNodeRequest{
		Name: name, Labels: r.Labels, Taints: TaintsProto(r.Taints), Kubelet: KubeletProto(r.Kubelet),
		SystemReserve: SystemReserveProto(r.System), MaxPods: int32(r.MaxPods), ReportInterval: DurationProto(r.Interval),
		BootId: r.BootID, ObservesKubelet: r.Observes, Nri: r.NRI, Warnings: r.Warnings,
	}
	if r.Machine != nil {
		out.Machine = MachineProto(&r.Machine.Hardware)
	}
	return out
}

// SystemReserveProto returns nil where nothing is kept back.
func SystemReserveProto(s fleet.SystemReserve) *pb.SystemReserve {
	if s.CPUs.IsEmpty() && s.Memory == 0 && !s.GrantIsolated {
		return nil
	}
	out := &pb.SystemReserve{Cpus: s.CPUs.String(), GrantIsolatedCpus: s.GrantIsolated}
	if s.Memory != 0 {
		out.Memory = fleet.FormatBytes(s.Memory)
	}
	return out
}

// ForeignUses reads the devices that an agent sees in use outside any reservation.
func ForeignUses(list []*pb.ForeignUse) ([]fleet.ForeignUse, error) {
	return Each("foreignUses", list, fleet.MaxDevices, func(u *pb.ForeignUse) (fleet.ForeignUse, error) {
		use := fleet.ForeignUse{DeviceRef: deviceRefOf(u.GetDevice()), User: u.GetUser(), Command: u.GetCommand(), PID: int(u.GetPid())}
		// A process chooses its own name, and must not be able to get its node's reports refused.
		return use, cmp.Or(fleet.Under("device", checkDeviceRef(use.DeviceRef)),
			fleet.CheckLimit("user", len(use.User), MaxTextBytes), fleet.CheckLimit("command", len(use.Command), MaxTextBytes))
	})
}

// ForeignUsesProto is the inverse of ForeignUses.
func ForeignUsesProto(uses []fleet.ForeignUse) []*pb.ForeignUse {
	return Map(uses, func(u fleet.ForeignUse) *pb.ForeignUse {
		return &pb.ForeignUse{Device: DeviceRefProto(u.DeviceRef), User: u.User, Command: u.Command, Pid: int32(u.PID)}
	})
}
