package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// isRecordedIn reports whether r describes this run of the job, at its present size.
func (j job) isRecordedIn(r *pb.Reservation) bool {
	notes := r.GetAnnotations()
	return notes[annotationRestarts] == j.restarts && notes[annotationNodes] == annotationText(j.nodes) && j.suspended() == (notes[annotationSuspended] != "")
}

// annotationText makes any text fit for an annotation.
func annotationText(text string) string {
	return fmt.Sprintf("%.4096s", strings.ToValidUTF8(text, "?"))
}

// record tells the ledger what a running job has, in place of an earlier record if
// there is one. It returns nil for a job on nodes that the ledger does not know.
func (s *Syncer) record(ctx context.Context, j job, earlier *pb.Reservation) (*pb.Reservation, error) {
	nodes, err := s.knownNodes(ctx, j.nodes)
	if err != nil {
		return nil, err
	}
	if len(nodes) == 0 {
		return nil, s.releaseMoved(ctx, j, earlier)
	}
	allocations, err := j.allocations(ctx)
	if err != nil {
		return nil, err
	}
	key, base, err := s.recordFor(ctx, j, earlier)
	if err != nil {
		return nil, err
	}
	request := &pb.ObserveRequest{
		Namespace: key.Namespace, Name: key.Name, Source: Source,
		Labels:      map[string]string{LabelCluster: s.cluster, LabelJob: j.id, LabelUID: j.uid},
		Annotations: map[string]string{annotationName: annotationText(j.name), annotationUser: annotationText(j.user), annotationNodes: annotationText(j.nodes), annotationRestarts: j.restarts},
	}
	assignments, err := s.translate(j, allocations, nodes)
	if err != nil {
		return nil, err
	}
	request.Annotations[annotationSuspended] = "" // Observe keeps an annotation that is left out.
	if j.suspended() {
		request.Annotations[annotationSuspended] = dropCPUs(assignments)
	} else if overlapsMembers(assignments, nodes, key) {
		// No hook fires for a suspension, so the job that this one preempted still has its CPUs in the ledger.
		if err := s.recordSuspended(ctx, j.nodes); err != nil {
			s.Log.Warn("cannot record the suspended jobs", "nodes", j.nodes, "why", err)
		}
	}
	request.Workload, request.Assignments = observedWorkload(base.GetWorkload(), assignments)
	r, err := s.Client.Observe(ctx, request)
	if err != nil {
		return nil, err
	}
	s.Log.Info("recorded", "job", j.id, "reservation", key.String(), "nodes", j.nodes, "degraded", r.GetDegraded())
	return r, s.markComment(ctx, j, nil)
}

// releaseMoved releases the earlier record, if any, of a job that has left the known nodes.
func (s *Syncer) releaseMoved(ctx context.Context, j job, earlier *pb.Reservation) error {
	if earlier == nil {
		return nil
	}
	return s.release(ctx, earlier, "the job has moved to "+j.nodes)
}

// knownNodes returns those nodes in a host list that the ledger knows.
func (s *Syncer) knownNodes(ctx context.Context, hosts string) (map[string]*pb.Node, error) {
	names, err := expandHosts(hosts)
	if err != nil {
		return nil, err
	}
	nodes := map[string]*pb.Node{}
	for _, name := range names {
		n, err := s.Client.GetNode(ctx, &pb.GetNodeRequest{Name: name})
		if err == nil {
			nodes[name] = n
		} else if ignoring(err, pb.ErrorReason_NOT_FOUND) != nil {
			return nil, err
		}
	}
	return nodes, nil
}

// recordFor chooses the name of a job's record, and returns the reservation that it continues, if any.
func (s *Syncer) recordFor(ctx context.Context, j job, earlier *pb.Reservation) (fleet.Key, *pb.Reservation, error) {
	if earlier != nil {
		return keyOf(earlier), earlier, nil
	}
	// The tasks of an array share a comment, and each needs a record of its own.
	if t, ok := j.holdComment(); ok && !j.inArray() {
		if r, err := s.get(ctx, t.Key); err != nil || j.owns(r, s.cluster) {
			return t.Key, r, err
		}
	}
	key := fleet.Key{Namespace: s.Namespace, Name: s.cluster + "-" + j.id}
	r, err := s.get(ctx, key)
	if isLive(r) && !j.owns(r, s.cluster) {
		key.Name += "-" + randomWord()
	}
	return key, nil, err
}

func randomWord() string { return strings.ToLower(rand.Text()[:10]) }

// assignment is an allocation in the ledger's terms.
type assignment struct {
	*pb.Assignment
	amounts map[string]int64
}

// translate returns the assignments on those nodes that the ledger knows.
func (s *Syncer) translate(j job, allocations []allocation, nodes map[string]*pb.Node) ([]assignment, error) {
	var conf gresConf
	if slices.ContainsFunc(allocations, func(a allocation) bool { return !a.gpus.IsEmpty() }) {
		var err error
		conf, err = readGresConf(s.confDir)
		if err != nil {
			return nil, err
		}
	}
	var assignments []assignment
	for _, a := range allocations {
		if n, known := nodes[a.node]; known {
			p, err := a.translate(n.GetMachine(), conf.byIndex(a.node, n.GetMachine()))
			if err != nil {
				s.Log.Warn("a node differs from Slurm's description, so the record is incomplete", "job", j.id, "node", a.node, "why", err)
			}
			assignments = append(assignments, p)
		}
	}
	return assignments, nil
}

// translate returns a usable place even with an error: it then lacks the CPUs or GPUs that could not be named.
func (a allocation) translate(m *pb.Machine, gpus []*pb.Device) (assignment, error) {
	p := assignment{&pb.Assignment{Node: a.node}, map[string]int64{fleet.ResourceCPU: int64(a.cpus.Len()) * fleet.Whole}}
	// Where memory is not a resource that Slurm tracks, a job has none.
	if a.mebibytes > 0 {
		p.amounts[fleet.ResourceMemory] = a.mebibytes * mebibyte
	}
	l, errCPUs := layoutOf(m)
	if errCPUs == nil {
		var cpus fleet.CPUSet
		cpus, errCPUs = l.kernelCPUs(a.cpus)
		p.Cpus = cpus.String()
	}
	var errGPUs error
	for index := range a.gpus.All() {
		if index >= len(gpus) || gpus[index] == nil {
			errGPUs = fmt.Errorf("it has no GPU with Slurm's index %d", index)
			continue
		}
		g := gpus[index]
		p.Devices = append(p.Devices, &pb.DeviceGrant{Resource: g.GetResource(), Id: g.GetId()})
		p.amounts[g.GetResource()] += fleet.Whole
	}
	return p, cmp.Or(errCPUs, errGPUs)
}

// observedWorkload returns a workload with a group for each size of place. It keeps the rules
// of the workload that was asked for, if any, for a hold after a requeue.
func observedWorkload(asked *pb.Workload, assignments []assignment) (*pb.Workload, []*pb.Assignment) {
	w := proto.CloneOf(cmp.Or(asked, &pb.Workload{Unmovable: true, Groups: []*pb.Group{{}}}))
	rules := w.GetGroups()[0]
	w.Groups, rules.MinCount, rules.Slices = nil, nil, nil
	var ports []*pb.ContainerPort
	for _, c := range rules.GetContainers() {
		ports = append(ports, c.GetPorts()...)
	}
	var sizes []map[string]int64
	for _, p := range assignments {
		i := slices.IndexFunc(sizes, func(size map[string]int64) bool { return maps.Equal(size, p.amounts) })
		switch {
		case i < 0 && len(sizes) < fleet.MaxGroups:
			i, sizes, w.Groups = len(sizes), append(sizes, maps.Clone(p.amounts)), append(w.Groups, proto.CloneOf(rules))
			w.Groups[i].Name, w.Groups[i].Count = strconv.Itoa(i), new(int32(0))
		case i < 0:
			// The last group grows to cover the rest. Their CPUs and GPUs stay exact.
			i = len(sizes) - 1
			for resource, amount := range p.amounts {
				sizes[i][resource] = max(sizes[i][resource], amount)
			}
		}
		*w.Groups[i].Count++
		p.Group = w.Groups[i].GetName()
	}
	for i, size := range sizes {
		setSize(w.Groups[i], convert.AmountsProto(size), ports)
	}
	return w, convert.Map(assignments, func(p assignment) *pb.Assignment { return p.Assignment })
}
