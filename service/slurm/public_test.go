package slurm

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/api/convert"
)

// hwloc writes a machine's CPUs in its logical order, which is Slurm's.
func TestRealMachinesAreInHwlocsOrder(t *testing.T) {
	paths, _ := filepath.Glob("../../../shared/data/public/hwloc-xml/*.xml")
	if len(paths) == 0 {
		t.Skip("../shared/data/public is not there")
	}
	threads := regexp.MustCompile(`type="PU" os_index="(\d+)"`)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			want := convert.Map(threads.FindAllStringSubmatch(string(text), -1), func(match []string) string { return match[1] })
			if len(want) == 0 {
				t.Skip("the file lists no CPUs")
			}
			found, err := discover.Read(t.Context(), discover.Sources{HwlocXML: path})
			if err != nil {
				t.Fatal(err)
			}
			l, err := layoutOf(convert.MachineProto(&found.Machine.Hardware))
			got := convert.Map(l.cpus, func(cpu *pb.CPU) string { return strconv.Itoa(int(cpu.GetId())) })
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("got %v, %v, want %v", got, err, want)
			}
		})
	}
}
