package simulate

import (
	"fmt"
	"math"

	"github.com/topoplace/topoplace/service/fleet"
)

// GenerateNodes returns equal machines of 96 CPUs, 768Gi and 8 GPUs.
func GenerateNodes(count int) []Node {
	nodes := make([]Node, count)
	for i := range nodes {
		nodes[i] = Node{Name: fmt.Sprintf("gpu-%05d", i), CPUs: 96, MemoryMiB: 768 << 10, GPUs: 8}
	}
	return nodes
}

// InRacks puts each so many consecutive nodes in a rack, and returns them.
func InRacks(nodes []Node, size int) []Node {
	for i := range nodes {
		nodes[i].Rack = fmt.Sprintf("rack-%04d", i/size)
	}
	return nodes
}

// generatedGPUs is drawn from evenly: a fifth of the pods want no GPU, and a tenth want four.
var generatedGPUs = [...]int64{0, 0, 1, 1, 1, 1, 1, 2, 2, 4}

// GeneratePods returns pods of up to 4 whole GPUs, each GPU with 4 to 10 CPUs
// and 16Gi to 64Gi. They arrive at random and stay an hour on average, at a
// rate that would keep load times the nodes' GPUs busy if none were refused.
func GeneratePods(count int, nodes []Node, load float64, seed int) []Pod {
	const meanStay = 3600
	random := newRandom(seed)
	pods := make([]Pod, count)
	for i := range pods {
		gpus := generatedGPUs[random.IntN(len(generatedGPUs))]
		pods[i] = Pod{
			GPUMilli:  gpus * fleet.Whole,
			MilliCPU:  max(1, gpus) * (4 + 2*random.Int64N(4)) * fleet.Whole,
			MemoryMiB: max(1, gpus) * (1 + random.Int64N(4)) * 16 << 10,
		}
	}
	meanGap := meanStay * float64(gpuDemand(pods)) / float64(count) / (load * float64(max(1, gpuCapacity(nodes))))
	now := 0.0
	for i := range pods {
		now += random.ExpFloat64() * meanGap
		pods[i].Arrives = int64(now)
		pods[i].Leaves = pods[i].Arrives + int64(math.Ceil(random.ExpFloat64()*meanStay))
	}
	return pods
}
