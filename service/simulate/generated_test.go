package simulate

import (
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

// generatedMix returns a fleet of three to five GPU models and pods of 60 kinds,
// all drawn at random. A third of the kinds accept only some models, and every
// kind fits some empty node.
func generatedMix(seed int) (nodes []Node, pods []Pod) {
	r := newRandom(1000 + seed)
	var models []Node
	for i := range 3 + r.IntN(3) {
		gpus := []int{2, 4, 8, 8}[r.IntN(4)]
		model := Node{Model: fmt.Sprint("m", i), GPUs: gpus, CPUs: gpus * (8 + 4*r.IntN(4)), MemoryMiB: int64(gpus*(32+32*r.IntN(3))) << 10}
		models = append(models, model)
		for range (100 + r.IntN(200)) * 4 / gpus >> i {
			model.Name = fmt.Sprint("n", len(nodes))
			nodes = append(nodes, model)
		}
	}
	for kind := 0; kind < 60; {
		p := Pod{GPUMilli: []int64{0, 50 * (2 + r.Int64N(16)), 50 * (2 + r.Int64N(16)), 1000, 1000, 1000, 2000, 4000, 8000}[r.IntN(9)]}
		size := max(500, p.GPUMilli)
		p.MilliCPU, p.MemoryMiB = size*(2+r.Int64N(12)), size*(8+r.Int64N(48))<<10/fleet.Whole
		var accepted []string
		choosy, fits := p.GPUMilli > 0 && r.IntN(3) == 0, false
		for _, m := range models {
			if !choosy || r.IntN(3) == 0 {
				accepted = append(accepted, m.Model)
				fits = fits || p.GPUMilli <= int64(m.GPUs)*fleet.Whole && p.MilliCPU <= int64(m.CPUs)*fleet.Whole && p.MemoryMiB <= m.MemoryMiB
			}
		}
		if !fits {
			continue
		}
		copies := 1 + r.IntN(60)*1000/int(max(1000, p.GPUMilli*p.GPUMilli/1000))
		if choosy {
			p.Models, copies = strings.Join(accepted, "|"), 1+copies/3
		}
		for range copies {
			pods = append(pods, p)
		}
		kind++
	}
	return nodes, pods
}

var generatedMixes = flag.Int("mixes", 4, "how many generated mixes to pack")

// The packing score's constants were chosen on other mixes than these: the public trace, and seeds below 100.
func TestPackBeatsBestFitOnGeneratedMixes(t *testing.T) {
	var allocated, lost [2]float64
	large := 0.0
	for seed := 100; seed < 100+*generatedMixes; seed++ {
		nodes, pods := generatedMix(seed)
		results := replayed(t, &Scenario{Nodes: nodes, Arrived: 1.3, Pods: func(int) []Pod { return pods }}, Pack, BestFit)
		large += results[0].EarlyLarge
		for i, r := range results {
			allocated[i] += 100 * r.Allocated / float64(*generatedMixes)
			lost[i] += r.EarlyLargeLost
		}
	}
	t.Logf("pack allocated %.2f%% and best-fit %.2f%%; they refused %.2f%% and %.2f%% of %v multi-GPU pods early",
		allocated[0], allocated[1], 100*lost[0]/large, 100*lost[1]/large, large)
	if allocated[0] <= allocated[1] || lost[0] > lost[1] {
		t.Error("pack should allocate more than best-fit, and refuse no more")
	}
}
