package discover

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/topoplace/topoplace/service/fleet"
)

// kindsOf gives the first letter of each CPU's kind, or a dash.
func kindsOf(cpus []fleet.CPU) (letters string) {
	for _, cpu := range cpus {
		letters += (string(cpu.Kind) + "-")[:1]
	}
	return letters
}

func TestCPUKindsFromSysfs(t *testing.T) {
	for _, tc := range []struct{ name, core, atom, capacities, frequencies, want string }{
		{"monitoring units come first", "0-1", "2-3", "", "5000 5000 4900 3000", "ppee"},
		{"capacity, with a middle tier", "", "", "350 350 870 1024", "", "eepp"},
		{"frequency, where capacities are equal", "", "", "1024 1024 1024 1024", "5200 5000 3900 3900", "ppee"},
		{"favoured cores are no kind", "", "", "1024 1005 990 990", "5200 5000 4900 4900", "----"},
		{"a CPU without a figure", "", "", "", "5200 5000 3000", "----"},
	} {
		files := fstest.MapFS{
			cpuDir + "/online":          {Data: []byte("0-3")},
			"sys/devices/cpu_core/cpus": {Data: []byte(tc.core)},
			"sys/devices/cpu_atom/cpus": {Data: []byte(tc.atom)},
		}
		for name, figures := range map[string]string{"/cpu_capacity": tc.capacities, "/cpufreq/cpuinfo_max_freq": tc.frequencies} {
			for cpu := range 4 {
				files[topologyPath(cpu)+"/core_id"] = &fstest.MapFile{Data: fmt.Append(nil, cpu)}
			}
			for cpu, figure := range strings.Fields(figures) {
				files[cpuPath(cpu)+name] = &fstest.MapFile{Data: []byte(figure + "\n")}
			}
		}
		inv, err := readSysfs(files)
		if err != nil {
			t.Fatal(err)
		}
		if got := kindsOf(inv.cpus); got != tc.want {
			t.Errorf("%s: got %s, want %s", tc.name, got, tc.want)
		}
	}
}

func TestCPUKindsFromHwloc(t *testing.T) {
	for _, tc := range []struct{ info, first, second, want string }{
		{"CoreType", "IntelAtom", "IntelCore", "ep"},
		{"LinuxCapacity", "1024", "400", "pe"},
		{"FrequencyMaxMHz", "5100", "3300", "pe"},
		{"FrequencyMaxMHz", "5100", "4900", "--"},
	} {
		inv := &inventory{}
		err := inv.readHwloc(fmt.Sprintf(`<topology version="2.0">
			<object type="Machine"><object type="PU" os_index="0"/><object type="PU" os_index="1"/></object>
			<cpukind cpuset="0x00000001"><info name=%[1]q value=%[2]q/></cpukind>
			<cpukind cpuset="0x00000002"><info name=%[1]q value=%[3]q/></cpukind></topology>`, tc.info, tc.first, tc.second))
		if got := kindsOf(inv.cpus); err != nil || got != tc.want {
			t.Errorf("%+v: got %s, %v", tc, got, err)
		}
	}
}
