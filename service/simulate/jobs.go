package simulate

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
)

// Job is one arrival of a trace whose jobs wait until they can start.
type Job struct {
	Arrives  time.Time
	Duration time.Duration
	GPUs     int
	Team     string

	// The rest is known only of a job that a server has recorded.
	Workload          *fleet.Workload
	Creator           string
	TimeLimit, Waited time.Duration
}

// ReadJobs reads a job list in the columns of the Philly trace, and sorts it by arrival. cluster, the team, may be left out.
func ReadJobs(text []byte) ([]Job, error) {
	const longest = 366 * 24 * 60 * 60
	jobs, err := readRows(text, []string{"timestamp", "duration", "num_gpus"}, func(r *row) Job {
		job := Job{Arrives: r.time("timestamp"), Duration: time.Duration(r.number("duration", longest)) * time.Second, Team: r.text("cluster")}
		job.GPUs = int(r.number("num_gpus", fleet.MaxMembers))
		if job.GPUs == 0 {
			r.fail("num_gpus", "must be at least 1")
		}
		return job
	})
	slices.SortStableFunc(jobs, func(a, b Job) int { return a.Arrives.Compare(b.Arrives) })
	return jobs, err
}

// time takes only forms that put the year first, since 03/04 is March in some countries and April in others.
func (r *row) time(column string) time.Time {
	for _, layout := range []string{time.DateTime, time.RFC3339, "2006-01-02T15:04:05", "2006-01-02 15:04"} {
		if t, err := time.Parse(layout, r.text(column)); err == nil {
			return t
		}
	}
	r.fail(column, "must be a time such as 2017-10-09 07:01:55")
	return time.Time{}
}

// jobWorkload returns a job's request. One that fits a socket must be on one. A larger one takes whole nodes
// in one domain of the narrowest level. Sockets and nodes are those of the machine with the most GPUs.
func jobWorkload(namespace string, gpus int, empty *place.Snapshot) *fleet.Workload {
	perNode, sockets := 1, 0
	for _, n := range empty.Nodes {
		if has := int(n.Supply.Totals.Get(gpuResource) / fleet.Whole); has > perNode {
			perNode, sockets = has, 0
			if n.Machine != nil {
				sockets = len(n.Machine.Sockets)
			}
		}
	}
	group, each, alignment := fleet.Group{Name: "0", Count: 1, NodeRules: fleet.NodeRules{Tolerations: anyTaint}}, gpus, fleet.AlignSingleSocket
	switch {
	case gpus > perNode/max(1, sockets):
		group.Count, each, alignment = (gpus+perNode-1)/perNode, perNode, fleet.AlignNone
		for _, level := range empty.Levels {
			if slices.ContainsFunc(empty.Nodes, func(n *fleet.NodeState) bool { return n.Labels[level] != "" }) {
				group.Within = []fleet.Within{{TopologyKey: level, Required: true}}
			}
		}
	case sockets == 0:
		alignment = fleet.AlignNone
	}
	// The trace has no CPUs or memory, so a job takes too little of them to matter.
	amounts := map[string]int64{gpuResource: int64(each) * fleet.Whole, fleet.ResourceCPU: int64(each) * fleet.Whole}
	group.Shape = fleet.NewShape(fleet.ShapeSpec{
		Containers: []fleet.Container{{Name: "main", Requests: fleet.NewResources(amounts)}}, Alignment: alignment,
	})
	return &fleet.Workload{
		Namespace: cmp.Or(namespace, fleet.DefaultNamespace), Groups: []fleet.Group{group}, Strategy: fleet.StrategyPack, Encoded: strconv.Itoa(gpus),
	}
}
