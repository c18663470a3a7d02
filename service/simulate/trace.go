// Package simulate replays a trace on a fleet through the real solver and the
// real line, to compare policies. One trace, seed and policy always give one result.
package simulate

import (
	"math/rand/v2"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
)

// Pod is one arrival of a trace.
type Pod struct {
	MilliCPU, MemoryMiB int64
	// GPUMilli is the demand over all GPUs: whole ones, or a share of one.
	GPUMilli int64
	// Models lists the acceptable GPU models, joined by "|". Empty is any.
	Models string
	// Arrives and Leaves are in seconds. A pod that never leaves has Leaves below Arrives.
	Arrives, Leaves int64
}

// Node is one machine of a simulated fleet.
type Node struct {
	Name        string
	CPUs        int
	MemoryMiB   int64
	GPUs        int
	Model, Rack string
}

func gpuCapacity(nodes []Node) int64 {
	var milli int64
	for _, n := range nodes {
		milli += int64(n.GPUs) * fleet.Whole
	}
	return milli
}

func gpuDemand(pods []Pod) int64 {
	var milli int64
	for _, p := range pods {
		milli += p.GPUMilli
	}
	return milli
}

func newRandom(seed int) *rand.Rand { return rand.New(rand.NewPCG(uint64(seed), 0)) }

// resample shuffles the pods, then drops some or draws more of them until they
// ask for target, as Weng et al. do (USENIX ATC 2023). Some pod must ask for a GPU.
func resample(pods []Pod, target int64, random *rand.Rand) []Pod {
	order := slices.Clone(pods)
	random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	total := gpuDemand(order)
	for total > target {
		// The order is random, so dropping the last is dropping any.
		total -= order[len(order)-1].GPUMilli
		order = order[:len(order)-1]
	}
	for {
		extra := pods[random.IntN(len(pods))]
		total += extra.GPUMilli
		if total > target {
			return order
		}
		order = append(order, extra)
	}
}
