package enforce

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/fleet"
)

const mebibyte = 1 << 20

// machine is the kernel's files for two NUMA nodes, each of two CPUs and 4000 MiB. CPU 0 is held.
type machine struct {
	t     *testing.T
	meter *Meter
	plan  *Plan
	tasks []Task
	now   time.Time
	// busy is the hundredths of a second that each CPU has worked, of elapsed.
	busy    [4]int
	elapsed int
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, meter: &Meter{Root: t.TempDir(), Window: 3 * time.Second}, now: time.Now(), plan: &Plan{
		Shared: fleet.NewCPUSet(1, 2, 3), Held: fleet.NewCPUSet(0),
		NUMA: []NUMANode{
			{ID: 0, CPUs: fleet.NewCPUSet(0, 1), MemoryBytes: 4000 * mebibyte, SystemBytes: 100 * mebibyte},
			{ID: 1, CPUs: fleet.NewCPUSet(2, 3), MemoryBytes: 4000 * mebibyte},
		},
	}}
	m.second([4]int{}, 0, 0)
	return m
}

func (m *machine) write(path, content string) {
	path = filepath.Join(m.meter.Root, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		m.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		m.t.Fatal(err)
	}
}

// borrow adds a reclaimable task.
func (m *machine) borrow(name string, milliCPU, mebibytes int64) {
	member := &Member{Key: fleet.Key{Name: name}, PodUID: name, Reclaimable: true, MilliCPU: milliCPU, MemoryBytes: mebibytes * mebibyte}
	m.plan.Members = append(m.plan.Members, member)
	m.tasks = append(m.tasks, Task{Member: member, Cgroup: cgroup.Dir(m.meter.Root).Join(name)})
	for _, file := range []string{"cpu.idle", "cpu.max", "memory.max", "memory.high"} {
		m.write(name+"/"+file, "")
	}
	m.used(name, 0, 0)
}

// used sets a task's CPU time so far, and its memory, which is all on NUMA node 1.
func (m *machine) used(name string, milliseconds, mebibytes int64) {
	m.write(name+"/cpu.stat", fmt.Sprintf("usage_usec %d\nuser_usec 0\n", milliseconds*1000))
	m.write(name+"/memory.numa_stat", fmt.Sprintf("anon N0=0 N1=%[1]d\ninactive_anon N0=0 N1=%[1]d\ninactive_file N0=4096000 N1=0\n", mebibytes*mebibyte))
}

// second lets one pass with the CPUs busy for so many percent, and so many MiB in use on each NUMA node.
func (m *machine) second(percent [4]int, mebibytes ...int) {
	m.now, m.elapsed = m.now.Add(time.Second), m.elapsed+100
	stat := "cpu  1 1 1 1 1 1 1 1 1 1\n"
	for id := range m.busy {
		m.busy[id] += percent[id]
		stat += fmt.Sprintf("cpu%d %d 0 0 %d 0 0 0 0 %[2]d 0\n", id, m.busy[id], m.elapsed-m.busy[id])
	}
	m.write("proc/stat", stat+"intr 1 2 3 4 5 6 7 8 9\n")
	for id, used := range mebibytes {
		m.write(fmt.Sprintf("sys/devices/system/node/node%d/meminfo", id), fmt.Sprintf(
			"Node %[1]d MemFree: %[2]d kB\nNode %[1]d Active(file): 999 kB\nNode %[1]d Inactive(file): 1024 kB\nNode %[1]d HugePages_Free: 0\n", id, (3999-used)<<10))
	}
	if err := squeeze(m.plan, m.meter.measure(m.plan, m.tasks, m.now)); err != nil {
		m.t.Fatal(err)
	}
}

func (m *machine) checkLimits(name, want string) {
	m.t.Helper()
	dir := cgroup.Dir(m.meter.Root).Join(name)
	inMebibytes := func(file string) string {
		var bytes int64
		if _, err := fmt.Sscan(dir.Read(file), &bytes); err != nil {
			return dir.Read(file)
		}
		return fmt.Sprint(bytes / mebibyte)
	}
	got := fmt.Sprintf("idle=%s quota=%s high=%s max=%s", dir.Read("cpu.idle"), strings.TrimSuffix(dir.Read("cpu.max"), " 100000"), inMebibytes("memory.high"), inMebibytes("memory.max"))
	if got != want {
		m.t.Errorf("%s has %s, want %s", name, got, want)
	}
}

func (m *machine) checkUse(want string) {
	m.t.Helper()
	use := m.meter.Use(time.Hour)
	got := use.GetWindow().AsDuration().String()
	for _, l := range use.GetNuma() {
		got += fmt.Sprintf(" | %d+%dm %dMi", l.GetExclusiveMilliCpu(), l.GetSharedMilliCpu(), l.GetMemoryBytes()/mebibyte)
	}
	if got != want {
		m.t.Errorf("the use is %q, want %q", got, want)
	}
}

func TestUseIsTheWindowsPeakOfOrdinaryWork(t *testing.T) {
	m := newMachine(t)
	m.checkUse("0s")
	m.borrow("batch", 2000, 2000)
	m.used("batch", 1000, 1500)
	m.second([4]int{80, 0, 100, 50}, 600, 2000)
	m.checkUse("1s | 800+0m 500Mi | 0+500m 500Mi")
	for range 3 {
		m.second([4]int{10, 20, 0, 0}, 300, 1600)
	}
	m.checkUse("3s | 800+200m 500Mi | 0+500m 500Mi")
	m.second([4]int{10, 20, 0, 0}, 300, 1600)
	m.checkUse("3s | 100+200m 200Mi | 0+0m 100Mi")
}

func TestWhatTheKernelKeepsFreeIsNotAvailable(t *testing.T) {
	m := newMachine(t)
	pages := mebibyte / os.Getpagesize()
	zone := func(node, high, managed, protected int) string {
		return fmt.Sprintf("Node %d, zone Normal\n pages free 7\n  high %d\n  managed %d\n  protection: (0, %d, 1)\n pagesets\n  high: 9\n", node, high*pages, managed*pages, protected*pages)
	}
	m.write("proc/zoneinfo", zone(1, 1, 15, 700)+zone(1, 60, 3000, 5))
	m.meter.reservesAt = time.Time{}
	m.second([4]int{}, 0, 0)
	m.checkUse("1s | 0+0m 0Mi | 0+0m 80Mi")
}

func TestOneBusySecondHardlyShows(t *testing.T) {
	m := newMachine(t)
	m.meter.Window = 5 * time.Minute
	m.second([4]int{}, 0, 0)
	m.second([4]int{0, 0, 100, 100}, 0, 0)
	m.checkUse("2s | 0+0m 0Mi | 0+200m 0Mi")
}

func TestFilesThatStandStillMeasureNothing(t *testing.T) {
	m := newMachine(t)
	m.meter.measure(m.plan, nil, m.now.Add(time.Second))
	m.checkUse("0s")
}

func TestSqueezeFollowsOrdinaryUse(t *testing.T) {
	m := newMachine(t)
	m.borrow("old", 1000, 2000)
	m.borrow("new", 1500, 2000)
	m.used("old", 0, 1500)
	m.used("new", 0, 1500)
	m.second([4]int{100, 0, 0, 0}, 500, 3000)
	m.checkLimits("old", "idle=1 quota=100000 high=max max=2000")
	m.checkLimits("new", "idle=1 quota=150000 high=max max=2000")

	// Ordinary work now has two of the three shared CPUs, and 4900 MiB.
	m.second([4]int{100, 40, 80, 80}, 3900, 4000)
	m.checkLimits("old", "idle=1 quota=25000 high=1500 max=1500")
	m.checkLimits("new", "idle=1 quota=25000 high=1300 max=1400")

	m.second([4]int{100, 100, 100, 100}, 500, 3000)
	m.checkLimits("new", "idle=1 quota=1000 high=max max=2000")
	m.second([4]int{}, 500, 3000)
	m.checkLimits("new", "idle=1 quota=150000 high=max max=2000")
}

func TestWorkThatNamesNoMemoryIsThrottledToo(t *testing.T) {
	m := newMachine(t)
	m.borrow("batch", 1000, 0)
	m.second([4]int{}, 3700, 3700)
	m.checkLimits("batch", "idle=1 quota=100000 high=200 max=400")
	m.second([4]int{}, 3850, 3850)
	m.checkLimits("batch", "idle=1 quota=100000 high=0 max=100")
}

// After a restart, the runtime lists its containers only once the first reading has been taken.
func TestAnOldTasksPastIsNotTakenOffOrdinaryUse(t *testing.T) {
	m := newMachine(t)
	m.meter.Window = 5 * time.Minute
	m.borrow("batch", 2000, 2000)
	for second := range int64(2) {
		m.used("batch", 3_600_000+500*second, 0)
		m.second([4]int{0, 0, 100, 100}, 0, 0)
	}
	m.checkUse("1s | 0+0m 0Mi | 0+1500m 0Mi")
}

func TestDivideNeverGivesMoreThanThereIs(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		room := []int64{r.Int64N(120) - 20, r.Int64N(120) - 20}
		var demands []demand
		var wanted int64
		for range 1 + r.IntN(4) {
			c := demand{nodes: [][]int{{0}, {1}, {0, 1}}[r.IntN(3)], has: r.Int64N(50), want: 1 + r.Int64N(60)}
			if r.IntN(10) == 0 {
				c.want = math.MaxInt64
			}
			demands, wanted = append(demands, c), wanted+min(c.want, 1000)
		}
		var on [3]int64
		for i, given := range divide(slices.Clone(room), demands) {
			c := demands[i]
			if given < 0 || given > c.want || given < c.want && wanted*int64(len(demands)) <= min(room[0], room[1]) {
				t.Fatalf("room %v, demands %v: demand %d gets %d", room, demands, i, given)
			}
			on[2] += given
			if len(c.nodes) == 1 {
				on[c.nodes[0]] += given
			}
		}
		if on[0] > max(0, room[0]) || on[1] > max(0, room[1]) || on[2] > max(0, room[0])+max(0, room[1]) {
			t.Fatalf("room %v, demands %v: %v are given", room, demands, on)
		}
	}
}
