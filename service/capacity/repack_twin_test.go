package capacity_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fit"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

// The twin's fleet is two racks of two nodes, each with two NUMA nodes of three GPUs. Only GPUs run short.
const (
	twinNodes, twinCells, cellGPUs = 4, 2 * twinNodes, 3
	rackCells                      = twinCells / 2
	twinDepth                      = 3
)

// A twinJob needs whole GPUs, or a share of one, on one NUMA node.
type twinJob struct {
	milli             int
	unmovable, inRack bool
	cell              int
	gpus              []int
}

// twin is a model of repacking that shares no code with the planner, and tries every sequence of moves.
type twin struct {
	used [twinCells][cellGPUs]int
	jobs []*twinJob
	// The goal is copies of a gang, whose members each need some whole GPUs, and stay in a rack by slices.
	copies, members, gpus, slice int
}

func randomTwin(r *rand.Rand) *twin {
	tw := &twin{copies: fleettest.OneOf(r, 1, 1, 2), members: fleettest.OneOf(r, 1, 1, 2, 4), gpus: fleettest.OneOf(r, 1, 2, 2, 3, 3)}
	tw.slice = min(tw.members, fleettest.OneOf(r, 1, 2, 4))
	for range 8 + r.IntN(12) {
		job := &twinJob{milli: fleettest.OneOf(r, 300, 500, 600, 1000, 1000, 1000, 2000), unmovable: r.IntN(8) == 0, inRack: r.IntN(5) == 0, cell: r.IntN(twinCells)}
		if places := tw.places(job, job.cell); len(places) > 0 {
			job.gpus = fleettest.OneOf(r, places...)
			tw.hold(job, +1)
			tw.jobs = append(tw.jobs, job)
		}
	}
	return tw
}

func (tw *twin) hold(job *twinJob, sign int) {
	for _, gpu := range job.gpus {
		tw.used[job.cell][gpu] += sign * min(job.milli, 1000)
	}
}

// places lists the GPUs that a job could take in a cell. Idle GPUs are all alike, so it offers only the first.
func (tw *twin) places(job *twinJob, cell int) (places [][]int) {
	var idle []int
	for gpu, used := range tw.used[cell] {
		if used == 0 {
			idle = append(idle, gpu)
		} else if used+job.milli <= 1000 {
			places = append(places, []int{gpu})
		}
	}
	if need := max(1, job.milli/1000); need <= len(idle) {
		places = append(places, idle[:need])
	}
	return places
}

// missing returns how many more members must find room before the goal is met.
func (tw *twin) missing() int {
	var room [2]int
	for cell, gpus := range tw.used {
		idle := 0
		for _, used := range gpus {
			if used == 0 {
				idle++
			}
		}
		room[cell/rackCells] += idle / tw.gpus
	}
	least, wanted := tw.copies*tw.members, tw.copies*tw.members/tw.slice
	for inFirst := range wanted + 1 {
		least = min(least, max(0, inFirst*tw.slice-room[0])+max(0, (wanted-inFirst)*tw.slice-room[1]))
	}
	return least
}

// solvable reports whether at most so many moves meet the goal, with no job moving twice.
func (tw *twin) solvable(moves int) bool {
	// One move frees at most two GPUs, and so makes room for at most two members.
	if missing := tw.missing(); missing == 0 || missing > moves*((2+tw.gpus-1)/tw.gpus) {
		return missing == 0
	}
	return slices.ContainsFunc(tw.jobs, func(job *twinJob) bool {
		if job.unmovable {
			return false
		}
		home := *job
		tw.hold(job, -1)
		defer func() {
			*job = home
			tw.hold(job, +1)
		}()
		for cell := range twinCells {
			if job.inRack && cell/rackCells != home.cell/rackCells {
				continue
			}
			for _, gpus := range tw.places(job, cell) {
				job.cell, job.gpus, job.unmovable = cell, gpus, true
				tw.hold(job, +1)
				solved := tw.solvable(moves - 1)
				tw.hold(job, -1)
				if solved {
					return true
				}
			}
		}
		return false
	})
}

// real builds the twin's fleet and workload from the product's types.
func (tw *twin) real(t *testing.T) (*place.Fleet, *fleet.Workload) {
	f := place.New(nil)
	for i := range twinNodes {
		f.Put(fleettest.Node(fmt.Sprint("n", i), fmt.Sprint("2x cpu=16 memory=16Gi gpu=", cellGPUs), fmt.Sprint("rack=r", 2*i/rackCells)))
	}
	for i, job := range tw.jobs {
		spec := fmt.Sprintf("cpu=1 gpu=%dm single-numa-node", job.milli)
		if job.inRack {
			spec += fmt.Sprint(" on=rack=r", job.cell/rackCells)
		}
		m := &fleet.Member{Owner: fleet.Key{Name: fmt.Sprint("job-", i)}, Workload: fleettest.Workload(spec), Node: fmt.Sprint("n", job.cell/2)}
		m.Workload.Unmovable = job.unmovable
		var at fleet.Assignment
		for _, gpu := range job.gpus {
			device := fleet.DeviceRef{Resource: fleettest.GPU, ID: fmt.Sprint("gpu", job.cell%2*cellGPUs+gpu)}
			at.Devices = append(at.Devices, fleet.DeviceGrant{DeviceRef: device, Milli: int64(min(job.milli, 1000))})
		}
		var refusal *fleet.Refusal
		m.Allocation, refusal = fit.Assign(f.Node(m.Node), m.Shape(), at)
		if refusal != nil {
			t.Fatal(refusal.Message)
		}
		f.Add(m)
	}
	spec := fmt.Sprintf("%dx cpu=1 gpu=%d single-numa-node", tw.members, tw.gpus)
	switch tw.slice {
	case 1:
		return f, fleettest.Workload(spec)
	case tw.members:
		return f, fleettest.Workload(spec, "rack")
	}
	return f, fleettest.Workload(fmt.Sprintf("%s slices=%d@rack", spec, tw.slice))
}

func TestPlansAgainstTheTwin(t *testing.T) {
	var solvable, missed, longer int
	for seed := range 1000 {
		tw := randomTwin(fleettest.Rand(seed))
		shortest := 0
		for shortest <= twinDepth && !tw.solvable(shortest) {
			shortest++
		}
		f, w := tw.real(t)
		plan := planFor(t, f, w, capacity.Goal{Slots: tw.copies})
		if plan.Complete && len(plan.Moves) < shortest {
			t.Fatalf("seed %d: the plan has %d moves, but the twin finds none under %d", seed, len(plan.Moves), shortest)
		}
		carryOut(t, f, plan)
		if shortest > twinDepth {
			continue
		}
		// The causes up to Unmovable claim that no plan exists.
		if !plan.Complete && plan.Obstacle.Cause <= capacity.Unmovable {
			t.Fatalf("seed %d: %d moves do it, but the plan says: %s", seed, shortest, plan.Obstacle)
		}
		solvable += min(shortest, 1)
		if !plan.Complete {
			missed++
			t.Logf("seed %d: missed a plan of %d moves: %s", seed, shortest, plan.Obstacle)
		} else if len(plan.Moves) > shortest {
			longer++
			t.Logf("seed %d: %d moves, where %d would do", seed, len(plan.Moves), shortest)
		}
	}
	t.Logf("of %d goals that 1 to %d moves meet, %d were missed and %d got a longer plan", solvable, twinDepth, missed, longer)
	if solvable < 150 || missed > solvable/100 || longer > solvable/20 {
		t.Error("want at least 150 such goals, with at most 1% missed and 5% longer")
	}
}
