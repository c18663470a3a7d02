package manifest_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/kube/manifest"
)

func TestMemoryWithoutItsUnitDrawsAWarning(t *testing.T) {
	for memory, want := range map[string]int{"512m": 1, "32": 1, "512Mi": 0, "512M": 0, "0": 0} {
		parsed, err := manifest.Workload([]byte("apiVersion: v1\nkind: Pod\nspec: {containers: [{name: c, resources: {limits: {memory: " + memory + "}}}]}"))
		if err != nil {
			t.Fatal(err)
		}
		if len(parsed.Warnings) != want {
			t.Errorf("%s: got %q, want %d warnings", memory, parsed.Warnings, want)
		}
	}
}
