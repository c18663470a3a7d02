package enforce

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
)

// smoothingDivisor makes reported CPU use an average over about a thirtieth of the window,
// so that one busy second gets nothing evicted. The squeeze follows every second.
const smoothingDivisor = 30

// Meter measures what ordinary work uses on each NUMA node: all that the kernel
// counts there, less what reclaimable work uses. Work without a reservation is ordinary too.
type Meter struct {
	// Root holds the kernel's proc and sys folders.
	Root string
	// Window is how far back Use looks.
	Window time.Duration

	// times and spent are the counters at the last reading, by CPU and by reclaimable task.
	at    time.Time
	times map[int]cpuTime
	spent map[taskID]time.Duration
	// reserves has, by NUMA id, the free memory that the kernel keeps for itself. It seldom changes.
	reserves   map[int]int64
	reservesAt time.Time

	mu sync.Mutex
	// history has the samples of the window, oldest first.
	history []sample
}

type cpuTime struct{ idle, total int64 }

type taskID struct {
	pod  string
	mark job.Mark
}

// load is ordinary work's use of one NUMA node.
type load struct {
	numa int
	// sharedMilliCPU is on the CPUs that can be lent, and exclusiveMilliCPU on those that are held.
	sharedMilliCPU, exclusiveMilliCPU int64
	memoryBytes                       int64
}

type sample struct {
	from, to time.Time
	loads    []load
}

// reading is one measurement. Its loads are parallel to the plan's NUMA nodes, and nil where nothing could be measured.
type reading struct {
	loads     []load
	borrowers []borrower
}

// borrower is a reclaimable task with the memory that it has.
type borrower struct {
	Task
	memoryBytes int64
}

func (m *Meter) measure(plan *Plan, tasks []Task, now time.Time) reading {
	times, spent := m.readCPUTimes(), map[taskID]time.Duration{}
	since, timesBefore, spentBefore := m.at, m.times, m.spent
	m.at, m.times, m.spent = now, times, spent

	if now.Sub(m.reservesAt) > time.Minute {
		m.reserves, m.reservesAt = m.readReserves(), now
	}
	counted := false
	busy := func(cpus fleet.CPUSet) (milli int64) {
		for id := range cpus.All() {
			before, known := timesBefore[id]
			if total := times[id].total - before.total; known && total > 0 {
				counted = true
				milli += fleet.Whole - min(max(0, times[id].idle-before.idle), total)*fleet.Whole/total
			}
		}
		return milli
	}
	cpu, memory := make([]int64, len(plan.NUMA)), make([]int64, len(plan.NUMA))
	r := reading{loads: make([]load, len(plan.NUMA))}
	for i, node := range plan.NUMA {
		available, known := m.readAvailable(node.ID)
		if !known && node.MemoryBytes > 0 {
			return reading{}
		}
		cpu[i], memory[i] = busy(node.CPUs.Intersection(plan.lentCPUs())), max(0, node.MemoryBytes-available+m.reserves[node.ID])
		r.loads[i] = load{numa: node.ID, exclusiveMilliCPU: busy(node.CPUs.Intersection(plan.Held))}
	}
	exact := true
	for _, task := range tasks {
		if !task.Reclaimable {
			continue
		}
		id := taskID{task.PodUID, task.Mark}
		spent[id] = task.cpuTime()
		before, known := spentBefore[id]
		milliCPU := int64(float64(spent[id]-before) / float64(now.Sub(since)) * fleet.Whole)
		// A task that is seen first with more CPU time than it can have had since the last reading is older than that.
		exact = exact && (known || milliCPU <= int64(plan.pool(task.Member).Len())*fleet.Whole)
		subtract(cpu, plan.cpuNodes(task.Member), milliCPU)
		r.borrowers = append(r.borrowers, borrower{task, task.subtractMemory(plan, memory)})
	}
	if !counted {
		return reading{}
	}
	for i := range r.loads {
		r.loads[i].sharedMilliCPU, r.loads[i].memoryBytes = cpu[i], memory[i]
	}
	if exact {
		m.record(plan, sample{since, now, slices.Clone(r.loads)})
	}
	return r
}

// subtract takes an amount off some of the figures, in proportion to them. A cgroup does not say on which CPUs it ran.
func subtract(figures []int64, among []int, amount int64) {
	var sum int64
	for _, i := range among {
		sum += figures[i]
	}
	for _, i := range among {
		if sum > 0 && amount > 0 {
			figures[i] -= int64(float64(figures[i]) * min(1, float64(amount)/float64(sum)))
		}
	}
}

func (t Task) cpuTime() time.Duration {
	if t.Cgroup != "" {
		return time.Duration(t.Cgroup.Count("cpu.stat", "usage_usec")) * time.Microsecond
	}
	spent, _ := job.Processes().Use(t.PIDs)
	return spent
}

// subtractMemory takes the task's memory off what is used on each NUMA node, and returns how much it has.
func (t Task) subtractMemory(plan *Plan, used []int64) (bytes int64) {
	if !t.Cgroup.Has("memory.numa_stat") {
		_, bytes = job.Processes().Use(t.PIDs)
		subtract(used, plan.memoryNodes(t.Member), bytes)
		return bytes
	}
	byNode := t.Cgroup.WorkingSet()
	for i, node := range plan.NUMA {
		used[i] = max(0, used[i]-byNode[node.ID])
		bytes += byNode[node.ID]
	}
	return bytes
}

// cpuNodes returns the positions of the NUMA nodes on whose shared CPUs a member runs.
func (p *Plan) cpuNodes(m *Member) []int {
	pool := p.pool(m)
	return p.nodesWhere(func(n NUMANode) bool { return n.CPUs.Overlap(pool) > 0 })
}

// memoryNodes returns the positions of the NUMA nodes on which a member may have memory.
func (p *Plan) memoryNodes(m *Member) []int {
	return p.nodesWhere(func(n NUMANode) bool { return !m.Pinned() || m.NUMA.Has(n.ID) })
}

func (p *Plan) nodesWhere(holds func(NUMANode) bool) (positions []int) {
	for i, node := range p.NUMA {
		if holds(node) {
			positions = append(positions, i)
		}
	}
	return positions
}

// record keeps a sample as the server wants it: smoothed, and without the memory that the system has reserved.
func (m *Meter) record(plan *Plan, s sample) {
	m.mu.Lock()
	defer m.mu.Unlock()
	weight := min(1, float64(s.to.Sub(s.from)*smoothingDivisor)/float64(max(1, m.Window)))
	smooth := func(before, now int64) int64 { return before + int64(float64(now-before)*weight) }
	if len(m.history) > 0 && len(m.history[0].loads) != len(s.loads) {
		m.history = nil
	}
	for i := range s.loads {
		l := &s.loads[i]
		l.memoryBytes = max(0, l.memoryBytes-plan.NUMA[i].SystemBytes)
		if len(m.history) > 0 {
			before := m.history[len(m.history)-1].loads[i]
			l.sharedMilliCPU, l.exclusiveMilliCPU = smooth(before.sharedMilliCPU, l.sharedMilliCPU), smooth(before.exclusiveMilliCPU, l.exclusiveMilliCPU)
		}
	}
	m.history = append(m.history, s)
	for s.to.Sub(m.history[0].to) > m.Window {
		m.history = m.history[1:]
	}
}

// Use returns the highest use in the window, or nil if nothing has been measured within maxAge.
func (m *Meter) Use(maxAge time.Duration) *pb.MeasuredUse {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.history) == 0 || time.Since(m.history[len(m.history)-1].to) > maxAge {
		return nil
	}
	last := m.history[len(m.history)-1]
	use := &pb.MeasuredUse{Window: convert.DurationProto(min(m.Window, last.to.Sub(m.history[0].from)))}
	for i := range last.loads {
		peak := &pb.NUMALoad{Numa: new(int32(last.loads[i].numa))}
		for _, s := range m.history {
			peak.SharedMilliCpu = max(peak.SharedMilliCpu, s.loads[i].sharedMilliCPU)
			peak.ExclusiveMilliCpu = max(peak.ExclusiveMilliCpu, s.loads[i].exclusiveMilliCPU)
			peak.MemoryBytes = max(peak.MemoryBytes, s.loads[i].memoryBytes)
		}
		use.Numa = append(use.Numa, peak)
	}
	return use
}

// lines returns the fields of each line of a kernel file, or nothing where it cannot be read.
func (m *Meter) lines(path string) (lines [][]string) {
	raw, _ := os.ReadFile(filepath.Join(m.Root, path))
	for line := range strings.Lines(string(raw)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

func (m *Meter) readCPUTimes() map[int]cpuTime {
	// The columns after steal repeat time that is in the first two.
	const idle, ioWait, steal = 4, 5, 8
	times := map[int]cpuTime{}
	for _, fields := range m.lines("proc/stat") {
		if len(fields) <= steal || !strings.HasPrefix(fields[0], "cpu") {
			continue
		}
		var t cpuTime
		for column := 1; column <= steal; column++ {
			ticks, _ := strconv.ParseInt(fields[column], 10, 64)
			t.total += ticks
			if column == idle || column == ioWait {
				t.idle += ticks
			}
		}
		if id, err := strconv.Atoi(fields[0][len("cpu"):]); err == nil {
			times[id] = t
		}
	}
	return times
}

// readAvailable returns a NUMA node's memory that is free or can simply be dropped. Page cache in active use is not.
func (m *Meter) readAvailable(id int) (bytes int64, known bool) {
	lines := m.lines(fmt.Sprintf("sys/devices/system/node/node%d/meminfo", id))
	if len(lines) == 0 && id == 0 {
		lines = m.lines("proc/meminfo") // A kernel without NUMA has no folder for its one node.
	}
	for _, fields := range lines {
		if len(fields) < 3 {
			continue
		}
		kibibytes, _ := strconv.ParseInt(fields[len(fields)-2], 10, 64)
		switch fields[len(fields)-3] {
		case "MemFree:", "Inactive(file):":
			bytes, known = bytes+kibibytes<<10, true
		case "SReclaimable:":
			bytes += kibibytes << 10 / 2 // Some of it is in use, and the kernel's own estimate counts on no more than half.
		}
	}
	return bytes, known
}

// readReserves sums, as the kernel does for MemAvailable, each zone's high watermark and what it keeps from
// allocations that could use a higher zone. Once only that much is free, the kernel reclaims from everyone.
func (m *Meter) readReserves() map[int]int64 {
	number := func(text string) int64 {
		value, _ := strconv.ParseInt(strings.Trim(text, "(,)"), 10, 64)
		return value
	}
	reserves := map[int]int64{}
	var node, high, managed int64
	for _, fields := range m.lines("proc/zoneinfo") {
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "Node":
			node = number(fields[1])
		case "high":
			high = number(fields[1])
		case "managed":
			managed = number(fields[1])
		case "protection:":
			reserves[int(node)] += min(managed, high+slices.Max(convert.Map(fields[1:], number))) * int64(os.Getpagesize())
		}
	}
	return reserves
}
