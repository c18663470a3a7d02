package ledgertest

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/kube/importer"
	"github.com/topoplace/topoplace/service/ledger"
)

// TwoSockets is the machine of a node for which a test names none.
const TwoSockets = "2x cpu=16 threads=2 memory=64Gi gpu=2"

// Key reads NAME or NAMESPACE/NAME.
func Key(name string) fleet.Key {
	if namespace, rest, ok := strings.Cut(name, "/"); ok {
		return fleet.Key{Namespace: namespace, Name: rest}
	}
	return fleet.Key{Namespace: fleet.DefaultNamespace, Name: name}
}

// Ref is Key, without a uid.
func Ref(name string) ledger.Ref { return ledger.Ref{Key: Key(name)} }

// Job compiles groups such as "4x min=2 cpu=8 gpu=1 within=rack app=web", separated by ";".
func Job(namespace, spec string) *fleet.Workload {
	w := &pb.Workload{}
	for words := range strings.SplitSeq(spec, ";") {
		g := &pb.Group{Resources: map[string]string{"memory": "1Gi"}}
		for word := range strings.FieldsSeq(words) {
			readGroupWord(w, g, word)
		}
		// Only a container can have a port.
		if len(g.Containers) > 0 {
			g.Containers[0].Resources, g.Resources = &pb.ResourceRequirements{Limits: g.Resources}, nil
		}
		w.Groups = append(w.Groups, g)
	}
	return Must(convert.Workload(namespace, w))
}

func readGroupWord(w *pb.Workload, g *pb.Group, word string) {
	number := func(text string) int32 { return int32(Must(strconv.Atoi(text))) }
	term := func(app string) []*pb.PodAffinityTerm {
		return []*pb.PodAffinityTerm{{TopologyKey: "rack", LabelSelector: &pb.LabelSelector{MatchLabels: map[string]string{"app": app}}}}
	}
	switch name, value, _ := strings.Cut(word, "="); name {
	case "min":
		g.MinCount = new(number(value))
	case "gpu":
		g.Resources[fleettest.GPU] = value
	case "cpu", "memory":
		g.Resources[name] = value
	case "within":
		g.Within = []*pb.Within{{TopologyKey: value, Required: true}}
	case "slices":
		g.Slices = &pb.Slices{Size: number(value), TopologyKey: "rack"}
	case "spares":
		g.Spares = number(value)
	case "align":
		g.Alignment = value
	case "wholeCores":
		g.WholeCores = true
	case "port":
		g.Containers = []*pb.Container{{Ports: []*pb.ContainerPort{{HostPort: number(value)}}}}
	case "ways":
		g.CacheWays = number(value)
	case "reclaimable":
		w.Reclaimable = true
	case "app":
		g.Labels = map[string]string{name: value}
	case "apart":
		g.Affinity = &pb.Affinity{PodAntiAffinity: &pb.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: term(value)}}
	case "node":
		g.NodeName = value
	case "tolerate":
		toleration := &pb.Toleration{Key: "drain", Operator: "Exists", Effect: "NoExecute"}
		if value != "" {
			toleration.TolerationSeconds = new(int64(number(value)))
		}
		g.Tolerations = append(g.Tolerations, toleration)
	case "priority":
		w.Priority = number(value)
	default:
		g.Count = new(number(strings.TrimSuffix(word, "x")))
	}
}

// Report describes a machine with labels. The words "kubelet" and "interval=1s" among those are settings.
func Report(machine, labels string) *fleet.Report {
	r := &fleet.Report{Machine: fleettest.Machine(machine), Labels: map[string]string{}}
	for word := range strings.FieldsSeq(labels) {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "interval":
			r.Interval = Must(time.ParseDuration(value))
		case "kubelet":
			r.Kubelet = Must(convert.Kubelet(&pb.KubeletSettings{
				TopologyManagerPolicy: "best-effort", CpuManagerPolicy: "static", MemoryManagerPolicy: "Static", ReservedSystemCpus: "0",
				EvictionHard:   map[string]string{"memory.available": "1Gi"},
				ReservedMemory: []*pb.MemoryReservation{{NumaNode: new(int32(0)), Limits: map[string]string{"memory": "1Gi"}}},
			}))
		default:
			r.Labels[name] = value
		}
	}
	return r
}

// Chunk reads a dump: "a1" is a node, "a1+zones" its zones, "ns:x" a namespace,
// "p@a1" a pod of 6 CPUs, "p@a1?" one that is only nominated and "p@done" one that has finished.
func Chunk(source, spec string) importer.Chunk {
	c := importer.Chunk{Source: source, Nodes: map[string]*fleet.ClusterNode{}, Zones: map[string]*fleet.Zones{}, Namespaces: map[string]map[string]string{}}
	all := fleettest.Resources("cpu=8 memory=32Gi")
	for word := range strings.FieldsSeq(spec) {
		if pod, node, ok := strings.Cut(word, "@"); ok {
			node, nominated := strings.CutSuffix(node, "?")
			c.Pods = append(c.Pods, importer.Pod{Key: Key(pod), Node: node, Workload: Job("", "cpu=6"), Finished: node == "done", Nominated: nominated})
		} else if node, ok := strings.CutSuffix(word, "+zones"); ok {
			c.Zones[node] = &fleet.Zones{Policy: "single-numa-node", List: []fleet.Zone{{Capacity: all, Allocatable: all, Available: all}}}
		} else if name, ok := strings.CutPrefix(word, "ns:"); ok {
			c.Namespaces[name] = map[string]string{"name": name}
		} else {
			c.Nodes[word] = &fleet.ClusterNode{Allocatable: all, MaxPods: 110}
		}
	}
	return c
}

func joined[T any](items []T, separator string, spell func(T) string) string {
	return strings.Join(convert.Map(items, spell), separator)
}

// spellReservation gives the state, and each member as rank@node, with a "!" if it is degraded.
func spellReservation(r *fleet.Reservation, err error) (string, error) {
	if err != nil {
		return "", err
	}
	return string(r.State) + " " + spellMembers(r.Members), nil
}

func spellMembers(members []*fleet.Member) string {
	return joined(members, " ", func(m *fleet.Member) string {
		rank := strconv.Itoa(m.Rank())
		if m.Spare() {
			rank = "spare"
		}
		return fmt.Sprintf("%s@%s%s", rank, m.Node, strings.Repeat("!", min(1, len(m.Degraded))))
	})
}

// SpellEvent gives an event's type, object and cause.
func SpellEvent(e history.Event) string {
	switch {
	case e.Node != nil:
		return fmt.Sprint(e.Type, " ", e.Node.Name, " ", e.Cause)
	case e.Reservation != nil:
		return fmt.Sprint(e.Type, " ", e.Reservation.Name, " ", e.Cause)
	case e.Quota != nil:
		return fmt.Sprint(e.Type, " ", e.Quota.Namespace, " ", e.Cause)
	}
	return string(e.Type)
}

// Events returns what a watch sends after a revision until it has reached the present, without the bookmarks that report no change.
func (r *Rig) Events(from int64, ask history.WatchRequest) (events []history.Event, err error) {
	ask.From = &from
	done, until, seen := errors.New("done"), r.Revision(), from
	err = r.Watch(r.Ctx, ask, func(e history.Event) error {
		if e.Revision > seen {
			events = append(events, e)
		}
		seen = e.Revision
		if seen >= until {
			return done
		}
		return nil
	})
	if errors.Is(err, done) {
		return events, nil
	}
	return nil, cmp.Or(err, errors.New("the watch ended without an error"))
}
