package quota_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/quota"
)

func TestHeldCountsWhatIsKeptFromOthers(t *testing.T) {
	for members, want := range map[string]string{
		"2x cpu=1 memory=1Gi":                                "cpu=2 memory=2Gi",
		"2x cpu=1 memory=1Gi whole-cores":                    "cpu=4 memory=2Gi",
		"2x cpu=1 memory=1Gi whole-l3":                       "cpu=8 memory=2Gi",
		"cpu=1 memory=1Gi whole-cores | cpu=500m memory=1Gi": "cpu=2500m memory=2Gi",
		"2x cpu=1 memory=1Gi gpu-memory=20Gi":                "cpu=2 memory=2Gi nvidia.com/gpu=500m",
	} {
		n := fleettest.Fill(fleettest.Node("n", "cpu=8 threads=2 l3=4 memory=8Gi gpu=1 gpu-memory=80Gi", ""), members)
		if got := quota.Held(n.Members).String(); got != want {
			t.Errorf("%s: got %s, want %s", members, got, want)
		}
	}
}
