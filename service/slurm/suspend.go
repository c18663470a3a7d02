package slurm

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// suspended reports whether Slurm may give the job's CPUs to another. Such a job keeps its memory and GPUs.
func (j job) suspended() bool { return j.state == "SUSPENDED" }

// dropCPUs takes the CPUs out of a suspended job's assignments, and returns the most that it had on a node.
func dropCPUs(assignments []assignment) string {
	var most int64
	for _, a := range assignments {
		most = max(most, a.amounts[fleet.ResourceCPU])
		a.Cpus = ""
		delete(a.amounts, fleet.ResourceCPU)
	}
	return strconv.FormatInt(most/fleet.Whole, 10)
}

// workloadToHold returns a record's workload, with the CPUs that the record of a suspended job leaves out.
func workloadToHold(r *pb.Reservation) *pb.Workload {
	cpus := r.GetAnnotations()[annotationSuspended]
	if cpus == "" {
		return r.GetWorkload()
	}
	w := proto.CloneOf(r.GetWorkload())
	for _, group := range w.GetGroups() {
		size := map[string]string{fleet.ResourceCPU: cpus}
		maps.Copy(size, group.GetResources())
		var ports []*pb.ContainerPort
		for _, c := range group.GetContainers() {
			maps.Copy(size, c.GetResources().GetLimits())
			ports = append(ports, c.GetPorts()...)
		}
		setSize(group, size, ports)
	}
	return w
}

// overlapsMembers reports whether an active reservation other than own has any of the assignments' CPUs.
func overlapsMembers(assignments []assignment, nodes map[string]*pb.Node, own fleet.Key) bool {
	return slices.ContainsFunc(assignments, func(a assignment) bool {
		cpus, _ := fleet.ParseCPUSet(a.GetCpus()) // Both lists were written from a CPUSet.
		return slices.ContainsFunc(nodes[a.GetNode()].GetMembers(), func(m *pb.NodeMember) bool {
			theirs, _ := fleet.ParseCPUSet(m.GetMember().GetCpus())
			return !m.GetHeld() && own != fleet.Key{Namespace: m.GetNamespace(), Name: m.GetName()} && !cpus.Intersection(theirs).IsEmpty()
		})
	})
}

// recordSuspended brings the records of the suspended jobs on some nodes up to date.
func (s *Syncer) recordSuspended(ctx context.Context, hosts string) error {
	jobs, err := queue(ctx, "--nodelist="+hosts)
	for _, j := range jobs {
		if !j.suspended() {
			continue
		}
		records, failure := s.list(ctx, ","+LabelJob+"="+j.id)
		if len(records) > 0 && !j.isRecordedIn(records[0]) {
			_, failure = s.record(ctx, j, records[0])
		}
		err = errors.Join(err, j.wrapError(failure))
	}
	return err
}
