package pin

import (
	"os"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
)

func TestAmounts(t *testing.T) {
	const gibibyte = 1 << 30
	for name, tc := range map[string]struct {
		limits Limits
		// want has cpu.weight, cpu.max, cpu.idle, memory.min and memory.max.
		want string
	}{
		"a fraction gets its weight and quota": {Limits{Shared: true, MilliCPU: 250, MemoryBytes: gibibyte}, "25|25000 100000|-|1073741824|1073741824"},
		"whole CPUs get no quota":              {Limits{MilliCPU: 4000}, "400|max 100000|-|0|max"},
		"no CPU gets the least weight":         {Limits{Shared: true, MemoryBytes: gibibyte + 1}, "1|max 100000|-|1073741824|1073741824"},
		"the kernel has a least quota":         {Limits{Shared: true, MilliCPU: 1}, "1|1000 100000|-|0|max"},
		"what is borrowed is not protected":    {Limits{Shared: true, Reclaimable: true, MilliCPU: 2000, MemoryBytes: gibibyte}, "-|200000 100000|1|-|1073741824"},
	} {
		dir, files := cgroup.Dir(t.TempDir()), []string{"cpu.weight", "cpu.max", "cpu.idle", "memory.min", "memory.max"}
		for _, file := range files {
			if err := os.WriteFile(string(dir.Join(file)), []byte("-"), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		err := tc.limits.SetAmounts(dir)
		for i, file := range files {
			files[i] = dir.Read(file)
		}
		if got := strings.Join(files, "|"); err != nil || got != tc.want {
			t.Errorf("%s: got %s, %v; want %s", name, got, err, tc.want)
		}
	}
}
