package main

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
)

const commonShapes = 240

type shape struct {
	cpus, mib, gpus int
	alignment       string
	// claimed asks for the GPUs through a DRA claim.
	claimed bool
}

// A rule ties a job to the others of its app.
type rule int

const (
	noRule rule = iota
	apartByHost
	spreadByZone
	preferSameRack
	preferApartByHost
	ruleCount
)

type job struct {
	shape
	rule rule
	app  string
	team int
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// jobs draws requests: one in twenty of a shape never seen before, and a fifth with a rule.
type jobs struct {
	common []shape
	apps   int
	novel  atomic.Int64
}

func newJobs(nodes int) *jobs {
	j := &jobs{apps: max(1, nodes/10)}
	r, seen := rand.New(rand.NewPCG(1, 1)), map[shape]bool{}
	for len(j.common) < commonShapes {
		s := shape{
			cpus: oneOf(r, 1, 2, 3, 4, 6, 8, 10, 12, 16), mib: oneOf(r, 1, 2, 4, 6, 8, 12, 16, 24, 32, 48) << 10,
			gpus: oneOf(r, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2), alignment: oneOf(r, "best-effort", "restricted", "single-numa-node"),
		}
		s.claimed = s.gpus > 0 && len(j.common)%4 == 0
		if !seen[s] {
			seen[s], j.common = true, append(j.common, s)
		}
	}
	return j
}

func (j *jobs) known(r *rand.Rand) job {
	drawn := job{shape: oneOf(r, j.common...), team: r.IntN(teams)}
	if r.IntN(5) == 0 {
		app := r.IntN(j.apps)
		drawn.app, drawn.rule, drawn.team = fmt.Sprint("app-", app), 1+rule(app)%(ruleCount-1), app%teams
	}
	return drawn
}

// unseen gives a job an amount of memory that no other has had with its CPUs.
func (j *jobs) unseen(r *rand.Rand) job {
	const amounts = 30000
	drawn, n := j.known(r), int(j.novel.Add(1))
	drawn.cpus, drawn.mib = 1+n%12, 1+2*(n/12%amounts)
	return drawn
}

func (j *jobs) mixed(r *rand.Rand) job {
	if r.IntN(20) == 0 {
		return j.unseen(r)
	}
	return j.known(r)
}

// small is a job of which a node holds many.
func (j *jobs) small(r *rand.Rand) job {
	drawn := j.mixed(r)
	drawn.cpus, drawn.mib, drawn.gpus = 1, 1+drawn.mib/64, 0
	return drawn
}

func (j job) resources() map[string]string {
	resources := map[string]string{"cpu": strconv.Itoa(j.cpus), "memory": strconv.Itoa(j.mib) + "Mi"}
	if j.gpus > 0 {
		resources[demo.ResourceGPU] = strconv.Itoa(j.gpus)
	}
	return resources
}

func (j job) workload() *pb.Workload {
	g := &pb.Group{Resources: j.resources(), Alignment: j.alignment}
	if j.claimed && j.gpus > 0 {
		delete(g.Resources, demo.ResourceGPU)
		g.Claims = gpuClaims(j.gpus)
	}
	if j.rule == noRule {
		return &pb.Workload{Groups: []*pb.Group{g}}
	}
	g.Labels = map[string]string{"app": j.app}
	own := &pb.LabelSelector{MatchLabels: g.Labels}
	preferred := func(key string) *pb.PodAffinity {
		return &pb.PodAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []*pb.WeightedPodAffinityTerm{
			{Weight: 50, PodAffinityTerm: &pb.PodAffinityTerm{LabelSelector: own, TopologyKey: key}},
		}}
	}
	switch j.rule {
	case apartByHost:
		g.Affinity = &pb.Affinity{PodAntiAffinity: &pb.PodAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []*pb.PodAffinityTerm{{LabelSelector: own, TopologyKey: hostLabel}},
		}}
	case spreadByZone:
		g.TopologySpreadConstraints = []*pb.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: zoneLabel, WhenUnsatisfiable: "DoNotSchedule", LabelSelector: own},
		}
	case preferSameRack:
		g.Affinity = &pb.Affinity{PodAffinity: preferred(rackLabel)}
	case preferApartByHost:
		g.Affinity = &pb.Affinity{PodAntiAffinity: preferred(hostLabel)}
	}
	return &pb.Workload{Groups: []*pb.Group{g}}
}

// gang is 1,024 members, every 8 in one rack.
func gang() *pb.Workload {
	w := job{shape: shape{cpus: 8, mib: 16 << 10, alignment: "single-numa-node"}}.workload()
	w.Groups[0].Count, w.Groups[0].Slices = new(int32(1024)), &pb.Slices{Size: 8, TopologyKey: rackLabel}
	return w
}
