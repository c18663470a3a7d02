package fleet_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

func TestShapeCountsThePodsPeak(t *testing.T) {
	for _, tc := range []struct {
		name, shape  string
		peak, shared int64
		exclusive    int
		qos          fleet.QoS
	}{
		{"apps add up", "cpu=2 | cpu=3", 5000, 0, 5, fleet.Guaranteed},
		{"an init container runs alone", "init cpu=8 | cpu=2 | cpu=3", 8000, 0, 8, fleet.Guaranteed},
		{"an earlier sidecar runs beside it", "sidecar cpu=1 | init cpu=8 | cpu=2", 9000, 0, 9, fleet.Guaranteed},
		{"a later sidecar does not", "init cpu=8 | sidecar cpu=1 | cpu=2", 8000, 0, 8, fleet.Guaranteed},
		{"fractions are shared", "cpu=2 | cpu=1500m", 3500, 1500, 2, fleet.Guaranteed},
		{"a shared app fits in its init container's CPUs", "init cpu=8 | cpu=500m", 8000, 0, 8, fleet.Guaranteed},
		{"or needs only the rest", "init cpu=2 | cpu=2500m", 2500, 500, 2, fleet.Guaranteed},
		{"a shared init container fits in its app's", "init cpu=500m | cpu=8", 8000, 0, 8, fleet.Guaranteed},
		{"a shared sidecar runs beside both", "sidecar cpu=500m | init cpu=8 | cpu=2", 8500, 500, 8, fleet.Guaranteed},
		{"one Burstable container shares all", "cpu=2 | cpu=1 burstable", 3000, 3000, 0, fleet.Burstable},
		{"devices alone are BestEffort", "gpu=1 burstable", 0, 0, 0, fleet.BestEffort},
	} {
		s := fleettest.Shape(tc.shape)
		if peak := s.Peak.Get(fleet.ResourceCPU); peak != tc.peak || s.SharedMilliCPU != tc.shared || s.ExclusiveCPUs != tc.exclusive || s.QoS != tc.qos {
			t.Errorf("%s: peak %d, shared %d, exclusive %d, %s", tc.name, peak, s.SharedMilliCPU, s.ExclusiveCPUs, s.QoS)
		}
	}
}

func TestQuantitiesAreSpelledExactlyOrRoundedDown(t *testing.T) {
	for _, tc := range []struct {
		resource     string
		value        int64
		exact, words string
	}{
		{"cpu", 1000, "1", "1 CPU"},
		{"cpu", 2500, "2500m", "2.5 CPUs"},
		{"memory", 8 << 30, "8Gi", "8Gi of memory"},
		{"memory", 8<<30 - 1<<20, "8191Mi", "7.9Gi of memory"},
		{"nvidia.com/gpu", 500, "500m", "0.5 nvidia.com/gpu"},
	} {
		if exact, words := fleet.FormatQuantity(tc.resource, tc.value), fleet.Describe(tc.resource, tc.value); exact != tc.exact || words != tc.words {
			t.Errorf("got %q and %q, want %q and %q", exact, words, tc.exact, tc.words)
		}
	}
}
