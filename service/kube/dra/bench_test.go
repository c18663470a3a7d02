package dra_test

import (
	"fmt"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
)

// BenchmarkPlace has 1,000 nodes, each with eight GPUs and four NICs that the agent knows too.
func BenchmarkPlace(b *testing.B) {
	hardware, all := linkedHardware()
	machine, f := must(fleet.NewMachine(hardware)), place.New(nil)
	for i := range 1000 {
		name := fmt.Sprint("n", i)
		for _, slice := range all {
			slice.Spec.NodeName = &name
		}
		f.Put(withSlices(fleettest.NodeOf(name, machine, ""), all...))
	}
	for name, group := range map[string]string{
		"pod":     claiming("GPUS, count: 2", "NICS"),
		"gang-64": "count: 64, " + claiming("GPUS, count: 8", "NICS, count: 4"),
	} {
		w := workload(group)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if answer := f.Place(b.Context(), place.Request{Workload: w}); answer.NoFit != nil {
					b.Fatal(answer.NoFit)
				}
			}
		})
	}
}
