package resctrl

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	_ "unsafe" // For go:linkname.

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce"
	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// The library finds resctrl in /proc/mounts, and counts on the kernel to fill and empty a group's folder.
// These are the variables through which its own tests stand in for both.

//go:linkname mountInfoPath github.com/intel/goresctrl/pkg/rdt.mountInfoPath
var mountInfoPath string

//go:linkname createGroup github.com/intel/goresctrl/pkg/rdt.groupCreateFunc
var createGroup func(string, os.FileMode) error

//go:linkname removeGroup github.com/intel/goresctrl/pkg/rdt.groupRemoveFunc
var removeGroup func(string) error

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tree is resctrl as Documentation/filesystems/resctrl.rst lays it out, for two caches of 11 ways, and a server that has such a node.
// No machine with resctrl was at hand, so nothing checks the writes as a kernel would.
type tree struct {
	*servertest.Server
	t      *testing.T
	groups *Groups
}

func newTree(t *testing.T, schemata string, minBandwidth int, caches ...string) *tree {
	r := &tree{Server: servertest.Start(t), t: t, groups: &Groups{Dir: t.TempDir()}}
	files := map[string]string{
		"schemata": schemata, "tasks": "1\n", "mounts": "resctrl " + r.groups.Dir + " resctrl rw,relatime 0 0\n", "others/tasks": "", "others/schemata": "theirs",
		"info/MB/bandwidth_gran": "10", "info/MB/delay_linear": "1", "info/MB/min_bandwidth": "10", "info/MB/num_closids": "8",
	}
	for _, cache := range caches {
		for name, content := range map[string]string{"cbm_mask": "7ff", "min_cbm_bits": "1", "shareable_bits": "0", "num_closids": "16"} {
			files["info/"+cache+"/"+name] = content
		}
	}
	for name, content := range files {
		r.write(filepath.Join(r.groups.Dir, name), content)
	}
	mountInfoPath, removeGroup = filepath.Join(r.groups.Dir, "mounts"), os.RemoveAll
	createGroup = func(dir string, mode os.FileMode) error {
		if err := os.Mkdir(dir, mode); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, "tasks"), nil, 0o644)
	}
	hardware := fleettest.Hardware("2x cpu=4 l3=4 ways=11 memory=8Gi")
	hardware.CacheControl.MinBandwidthPercent, hardware.CacheControl.BandwidthStepPercent = minBandwidth, minBandwidth
	for i := range hardware.CacheControl.Caches {
		hardware.CacheControl.Caches[i].Domain, hardware.CacheControl.Caches[i].IOWays = i, 0
	}
	_, err := r.Client.ReportNode(t.Context(), &pb.ReportNodeRequest{Name: "n", Machine: convert.MachineProto(&hardware)})
	must(t, err)
	return r
}

func (r *tree) write(path, content string) {
	must(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(r.t, os.WriteFile(path, []byte(content), 0o644))
}

func (r *tree) reserve(name string, ways int32, reclaimable bool) {
	_, err := r.Client.Reserve(r.t.Context(), &pb.ReserveRequest{Name: name, Workload: &pb.Workload{
		Reclaimable: reclaimable, Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2"}, CacheWays: ways}},
	}})
	must(r.t, err)
}

// check applies the server's plan, in which each member has two threads, and compares each group's schemata and tasks.
func (r *tree) check(want ...string) {
	r.t.Helper()
	plan, err := enforce.CurrentPlan(r.t.Context(), r.Client, "n")
	must(r.t, err)
	var tasks []enforce.Task
	for _, m := range plan.Members {
		dir := cgroup.Dir(r.t.TempDir())
		r.write(string(dir.Join("cgroup.threads")), m.Name+"1\n0\n")
		r.write(string(dir.Join("container/cgroup.threads")), m.Name+"2\n")
		tasks = append(tasks, enforce.Task{Member: m, Cgroup: dir})
	}
	must(r.t, r.groups.Apply(plan, tasks))
	dirs, _ := filepath.Glob(filepath.Join(r.groups.Dir, groupPrefix+"*"))
	var got []string
	for _, dir := range append([]string{r.groups.Dir}, dirs...) {
		got = append(got, strings.Join(strings.Fields(strings.TrimPrefix(dir, r.groups.Dir)+" "+cgroup.Dir(dir).Read("schemata")+" "+cgroup.Dir(dir).Read("tasks")), " "))
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want || cgroup.Dir(r.groups.Dir).Read("others/schemata") != "theirs" {
		r.t.Errorf("got\n%s\nwant\n%s\nand the other program's group as it was", got, want)
	}
}

func TestGroupsFollowTheLedger(t *testing.T) {
	r := newTree(t, "    L3:0=3ff;1=7ff\n    MB:0=100;1=100\n", 10, "L3")
	r.check("L3:0=3ff;1=7ff MB:0=100;1=100 1")
	r.reserve("7", 4, false)
	r.reserve("8", 0, true)
	r.reserve("9", 0, false)
	r.check(
		"L3:0=7f;1=7ff MB:0=100;1=100 1",
		"/topoplace-l3-0-ways-780 L3:0=780;1=7ff MB:0=100;1=100 71 72",
		"/topoplace-reclaimable L3:0=3;1=3 MB:0=20;1=20 81 82",
	)
	for _, name := range []string{"7", "8"} {
		_, err := r.Client.Release(t.Context(), &pb.ReleaseRequest{Name: name})
		must(t, err)
	}
	// An agent that restarts finds what the last one left.
	r.groups = &Groups{Dir: r.groups.Dir}
	r.check("L3:0=7ff;1=7ff MB:0=100;1=100 1")
}

func TestCodeAndDataGetTheSameWays(t *testing.T) {
	r := newTree(t, "L3CODE:0=7ff;1=7ff\nL3DATA:0=7ff;1=7ff\nMB:0=100;1=100\n", 10, "L3CODE", "L3DATA")
	r.reserve("7", 2, false)
	r.check(
		"L3CODE:0=1ff;1=7ff L3DATA:0=1ff;1=7ff MB:0=100;1=100 1",
		"/topoplace-l3-0-ways-600 L3CODE:0=600;1=7ff L3DATA:0=600;1=7ff MB:0=100;1=100 71 72",
	)
}

// A kernel takes the last line for each resource.
func TestBandwidthThatIsNotInPercentStaysAsItWas(t *testing.T) {
	r := newTree(t, "    L3:0=7ff;1=7ff\n    MB:0=2048;1=2048\n", 0, "L3")
	r.reserve("8", 0, true)
	r.check("L3:0=7ff;1=7ff MB:0=100;1=100 MB:0=2048;1=2048 1", "/topoplace-reclaimable L3:0=3;1=3 MB:0=100;1=100 MB:0=2048;1=2048 81 82")
}
