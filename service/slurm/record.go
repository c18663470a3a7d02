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
	return r.GetAnnotations()[noteRestarts] == j.restarts && r.GetAnnotations()[noteNodes] == abridged(j.nodes)
}

// abridged makes any text fit for an annotation.
func abridged(text string) string { return fmt.Sprintf("%.4096s", strings.ToValidUTF8(text, "?")) }

// record tells the ledger what a running job has, in place of an earlier record if
// there is one. It returns nil for a job on nodes that the ledger does not know.
func (k *Keeper) record(ctx context.Context, j job, earlier *pb.Reservation) (*pb.Reservation, error) {
	machines, err := k.machines(ctx, j.nodes)
	if err != nil {
		return nil, err
	}
	if len(machines) == 0 {
		return nil, k.forget(ctx, j, earlier)
	}
	shares, err := j.shares(ctx)
	if err != nil {
		return nil, err
	}
	key, base, err := k.recordFor(ctx, j, earlier)
	if err != nil {
		return nil, err
	}
	request := &pb.ObserveRequest{
		Namespace: key.Namespace, Name: key.Name, Source: Source,
		Labels:      map[string]string{LabelCluster: k.cluster, LabelJob: j.id, LabelUID: j.uid},
		Annotations: map[string]string{noteName: abridged(j.name), noteUser: abridged(j.user), noteNodes: abridged(j.nodes), noteRestarts: j.restarts},
	}
	var places []place
	for _, s := range shares {
		if m, known := machines[s.node]; known {
			p, err := s.translate(m)
			if err != nil {
				k.Log.Warn("a node differs from Slurm's description, so only amounts are recorded", "job", j.id, "node", s.node, "why", err)
			}
			places = append(places, p)
		}
	}
	request.Workload, request.Assignments = observed(base.GetWorkload(), places)
	r, err := k.Client.Observe(ctx, request)
	if err != nil {
		return nil, err
	}
	k.Log.Info("recorded", "job", j.id, "reservation", key.String(), "nodes", j.nodes, "degraded", r.GetDegraded())
	return r, k.tell(ctx, j, nil)
}

func (k *Keeper) forget(ctx context.Context, j job, earlier *pb.Reservation) error {
	if earlier == nil {
		return nil
	}
	return k.release(ctx, earlier, "the job has moved to "+j.nodes)
}

// machines returns the hardware of those nodes in a host list that the ledger knows.
func (k *Keeper) machines(ctx context.Context, hosts string) (map[string]*pb.Machine, error) {
	names, err := expandHosts(hosts)
	if err != nil {
		return nil, err
	}
	machines := map[string]*pb.Machine{}
	for _, name := range names {
		n, err := k.Client.GetNode(ctx, &pb.GetNodeRequest{Name: name})
		if err == nil {
			machines[name] = n.GetMachine()
		} else if unless(err, pb.ErrorReason_NOT_FOUND) != nil {
			return nil, err
		}
	}
	return machines, nil
}

// recordFor chooses the name of a job's record, and returns the reservation that it continues, if any.
func (k *Keeper) recordFor(ctx context.Context, j job, earlier *pb.Reservation) (fleet.Key, *pb.Reservation, error) {
	if earlier != nil {
		return keyOf(earlier), earlier, nil
	}
	// The tasks of an array share a comment, and each needs a record of its own.
	if t, ok := j.ticket(); ok && !j.inArray() {
		if r, err := k.get(ctx, t.Key); err != nil || j.owns(r, k.cluster) {
			return t.Key, r, err
		}
	}
	key := fleet.Key{Namespace: k.Namespace, Name: k.cluster + "-" + j.id}
	r, err := k.get(ctx, key)
	if isLive(r) && !j.owns(r, k.cluster) {
		key.Name += "-" + randomWord()
	}
	return key, nil, err
}

func randomWord() string { return strings.ToLower(rand.Text()[:10]) }

// place is a share in the ledger's terms.
type place struct {
	*pb.Assignment
	amounts map[string]int64
}

// translate returns a usable place even with an error: it then lacks the CPUs or GPUs that could not be named.
func (s share) translate(m *pb.Machine) (place, error) {
	p := place{&pb.Assignment{Node: s.node}, map[string]int64{fleet.ResourceCPU: int64(s.cpus.Len()) * fleet.Whole}}
	// Where memory is not a resource that Slurm tracks, a job has none.
	if s.mebibytes > 0 {
		p.amounts[fleet.ResourceMemory] = s.mebibytes * mebibyte
	}
	l, errCPUs := layoutOf(m)
	if errCPUs == nil {
		var cpus fleet.CPUSet
		cpus, errCPUs = l.kernelCPUs(s.cpus)
		p.Cpus = cpus.String()
	}
	gpus := gpusOf(m)
	for index := range s.gpus.All() {
		if index >= len(gpus) {
			return p, fmt.Errorf("there is no GPU %d among its %d", index, len(gpus))
		}
		g := gpus[index]
		p.Devices = append(p.Devices, &pb.DeviceGrant{Resource: g.GetResource(), Id: g.GetId()})
		p.amounts[g.GetResource()] += fleet.Whole
	}
	return p, errCPUs
}

// observed returns a workload with a group for each size of place. It keeps the rules
// of the workload that was asked for, if any, for a hold after a requeue.
func observed(asked *pb.Workload, places []place) (*pb.Workload, []*pb.Assignment) {
	w := proto.CloneOf(cmp.Or(asked, &pb.Workload{Unmovable: true, Groups: []*pb.Group{{}}}))
	rules := w.GetGroups()[0]
	w.Groups, rules.MinCount, rules.Slices = nil, nil, nil
	var ports []*pb.ContainerPort
	for _, c := range rules.GetContainers() {
		ports = append(ports, c.GetPorts()...)
	}
	var sizes []map[string]int64
	for _, p := range places {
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
	return w, convert.Map(places, func(p place) *pb.Assignment { return p.Assignment })
}
