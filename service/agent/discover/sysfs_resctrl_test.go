package discover

import (
	"fmt"
	"strings"
	"testing"
)

// No machine with resctrl was at hand. These trees follow the kernel's Documentation/filesystems/resctrl.rst.
func TestResctrl(t *testing.T) {
	const machine = `
		CPU/cpu{0,1}/T/physical_package_id=0
		CPU/cpu{2,3}/T/physical_package_id=1
		CPU/cpu{0,1,2,3}/cache/index3/level=3
		CPU/cpu{0,1}/cache/index3/shared_cpu_list=0-1
		CPU/cpu{2,3}/cache/index3/shared_cpu_list=2-3
		CPU/cpu{0,1}/cache/index3/id=0
		CPU/cpu{2,3}/cache/index3/id=8
	`
	const cache = `
		R/info/L3/cbm_mask=7ff
		R/info/L3/min_cbm_bits=1
		R/info/L3/shareable_bits=600
		R/info/L3/num_closids=16
		R/info/L3_MON/num_rmids=224
		R/info/last_cmd_status=ok
	`
	const bandwidth = `
		R/info/MB/min_bandwidth=10
		R/info/MB/bandwidth_gran=10
		R/info/MB/num_closids=8
	`
	const both = "[{0 0 11 1 600} {1 8 11 1 600}]"
	for _, tc := range []struct{ name, files, want string }{
		{"not mounted", "", "<nil> 0 warnings"},
		{"monitoring alone", "R/info/L3_MON/num_rmids=224", "<nil> 0 warnings"},
		{"the fewest classes count", cache + bandwidth + `R/schemata=    L3:0=7ff;8=7ff\n    MB:0=100;8=100`, "&{" + both + " 8 10 10} 0 warnings"},
		{"what the default group has now does not", cache + bandwidth + `R/schemata=L3:0=01f;8=7ff\nMB:0= 50;8=100`, "&{" + both + " 8 10 10} 0 warnings"},
		{"caches alone", cache + "R/schemata=L3:0=7ff;8=7ff", "&{" + both + " 16 0 0} 0 warnings"},
		{"bandwidth alone", bandwidth + "R/schemata=MB:0=100;8=100", "&{[] 8 10 10} 0 warnings"},
		{"code and data", strings.ReplaceAll(cache, "/L3/", "/L3{CODE,DATA}/") + `R/schemata=L3CODE:0=7ff;8=7ff\nL3DATA:0=7ff;8=7ff`, "&{" + both + " 16 0 0} 0 warnings"},
		{"mba_MBps", cache + bandwidth + `R/schemata=L3:0=7ff;8=7ff\nMB:0=4294967295;8=4294967295`, "&{" + both + " 8 0 0} 0 warnings"},
		{"AMD's rates", cache + bandwidth + "proc/cpuinfo=vendor_id : AuthenticAMD\n" + `R/schemata=MB:0=64;8=64\nL3:0=7ff;8=7ff`, "&{" + both + " 8 0 0} 0 warnings"},
		{"a cache without a domain", cache + "R/schemata=L3:0=7ff;1=7ff", "&{[{0 0 11 1 600}] 16 0 0} 1 warnings"},
		{"a mask with a gap", cache + "R/info/L3/cbm_mask=f7\nR/schemata=L3:0=f7;8=f7", "<nil> 1 warnings"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			plain, errPlain := readTree(machine)
			r, err := readTree(machine + strings.ReplaceAll(tc.files, "R/", resctrlDir+"/"))
			if errPlain != nil || err != nil {
				t.Fatal(errPlain, err)
			}
			if got := fmt.Sprint(r.Machine.CacheControl, " ", len(r.Warnings)-len(plain.Warnings), " warnings"); got != tc.want {
				t.Errorf("got %s, want %s; the warnings are %q", got, tc.want, r.Warnings)
			}
		})
	}
}
