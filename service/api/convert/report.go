package convert

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// Report reads the agent's layer of a node. It does not look at the node's name.
func Report(r *pb.ReportNodeRequest) (*fleet.Report, error) {
	machine, err := Machine(r.GetMachine())
	if err != nil {
		return nil, fleet.Under("machine", err)
	}
	return ReportOn(machine, r)
}

// ReportOn is Report for a machine that is already compiled. It ignores the request's own.
func ReportOn(machine *fleet.Machine, r *pb.ReportNodeRequest) (*fleet.Report, error) {
	out := &fleet.Report{
		Labels: r.GetLabels(), Machine: machine, MaxPods: int(r.GetMaxPods()),
		BootID: r.GetBootId(), Observes: r.GetObservesKubelet(), Warnings: r.GetWarnings(),
	}
	var errTaints, errKubelet, errSystem, errInterval error
	out.Taints, errTaints = Taints(r.GetTaints())
	out.Kubelet, errKubelet = Kubelet(r.GetKubelet())
	out.System, errSystem = systemReserve(r.GetSystemReserve())
	out.Interval, errInterval = Duration("reportInterval", r.GetReportInterval())
	if err := cmp.Or(Labels("labels", out.Labels), fleet.Under("taints", errTaints), fleet.Under("kubelet", errKubelet),
		fleet.Under("systemReserve", errSystem), errInterval,
		NotNegative("maxPods", out.MaxPods), Text("bootId", out.BootID), notes("warnings", out.Warnings),
	); err != nil {
		return nil, err
	}
	return out, nil
}

func systemReserve(s *pb.SystemReserve) (fleet.SystemReserve, error) {
	cpus, errCPUs := CPUSet("cpus", s.GetCpus())
	memory, errMemory := Quantity(fleet.ResourceMemory, cmp.Or(s.GetMemory(), "0"))
	return fleet.SystemReserve{CPUs: cpus, Memory: memory, GrantIsolated: s.GetGrantIsolatedCpus()}, cmp.Or(errCPUs, fleet.Under("memory", errMemory))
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
		BootId: r.BootID, ObservesKubelet: r.Observes, Warnings: r.Warnings,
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
		use := fleet.ForeignUse{DeviceRef: ref(u.GetDevice()), User: u.GetUser(), Command: u.GetCommand(), PID: int(u.GetPid())}
		// A process chooses its own name, and must not be able to get its node's reports refused.
		return use, cmp.Or(fleet.Under("device", checkRef(use.DeviceRef)),
			fleet.CheckLimit("user", len(use.User), MaxTextBytes), fleet.CheckLimit("command", len(use.Command), MaxTextBytes))
	})
}

// ForeignUsesProto is the inverse of ForeignUses.
func ForeignUsesProto(uses []fleet.ForeignUse) []*pb.ForeignUse {
	return Map(uses, func(u fleet.ForeignUse) *pb.ForeignUse {
		return &pb.ForeignUse{Device: DeviceRefProto(u.DeviceRef), User: u.User, Command: u.Command, Pid: int32(u.PID)}
	})
}
