//go:build e2e && linux

package run_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
)

// out is the folder through which scripts and the test signal each other.
const out = cgroup.Dir("/out")

// hogScript and serviceScript do nothing until they are told to. dd holds its buffer while nobody reads its pipe.
const (
	awaitScript = `await() { read line </out/$1; }; spin() { while :; do :; done; }; `
	hogScript   = awaitScript + `touch /out/hog; await eat; dd if=/dev/zero bs=%dM 2>/dev/null | (head -c1 >/dev/null; touch /out/full; sleep 1d) &
		await spin; for i in 1 2 3 4; do spin & done; wait`
	serviceScript = awaitScript + `touch /out/service; await work; spin & a=$!; spin & b=$!; await grow; kill $a $b
		for i in $(seq %d); do dd if=/dev/zero bs=32M 2>/dev/null | (head -c1 >/dev/null; echo >/out/step; sleep 1d) & await step; sleep 0.5; done
		touch /out/grown; wait`
)

func hear(t *testing.T, word string) {
	t.Helper()
	eventually(t, "a script says "+word, func() bool { return out.Has(word) })
	t.Logf("%s: a script says %s", time.Now().Format(time.TimeOnly), word)
}

func mebibytesIn(t *testing.T, path, field string) int {
	kibibytes, err := strconv.Atoi(strings.TrimSuffix(lineWith(path, field), " kB"))
	must(t, err)
	return kibibytes >> 10
}

// checkColocation runs a service and a reclaimable hog on the same two CPUs, with memory for only one of them, while the server is away.
// launch starts a script that may use so many MiB, and returns its cgroup once it needs the server no more.
func checkColocation(t *testing.T, launch func(name, script string, mebibytes int) cgroup.Dir, stopServer func()) {
	// Emulated daemons are slow enough to leave nothing to lend, and to blur the figures, so they stay off the service's CPUs.
	must(t, system.Write("cpuset.cpus", "0-1"))
	// The service may be bound to NUMA node 1, and must fit there alone. Narrowing a cpuset moves its pages.
	must(t, errors.Join(system.Write("cpuset.mems", "0"), system.Write("cpuset.mems", "0-1")))
	// Scripts wait on pipes, since polling would count as use.
	pipes := map[string]*os.File{}
	for _, word := range []string{"eat", "spin", "work", "grow", "step"} {
		must(t, unix.Mkfifo(string(out.Join(word)), 0o644))
		pipe, err := os.OpenFile(string(out.Join(word)), os.O_RDWR, 0)
		must(t, err)
		defer pipe.Close()
		pipes[word] = pipe
	}
	tell := func(word string) {
		_, err := pipes[word].WriteString("\n")
		must(t, err)
	}
	steps := mebibytesIn(t, "/proc/meminfo", "MemAvailable:") * 55 / 100 / 32
	t.Logf("the service and the hog take %d MiB each; NUMA node 1 has %d free", steps*32, mebibytesIn(t, "/sys/devices/system/node/node1/meminfo", "Node 1 MemFree:"))
	service := launch("service", fmt.Sprintf(serviceScript, steps), steps*32+64)
	hear(t, "service")
	hog := launch("hog", fmt.Sprintf(hogScript, steps*32), steps*32+32)
	stopServer() // It would evict the hog.
	hear(t, "hog")
	tell("eat")
	hear(t, "full")

	tell("spin")
	checkCPUTime(t, service, hog, func() { tell("work") })

	if kills := hog.Count("memory.events", "oom_kill"); kills > 0 || hog.Read("cpu.idle") != "1" {
		t.Fatalf("with memory to spare the hog has had %d kills, and its cpu.idle is %s", kills, hog.Read("cpu.idle"))
	}
	tell("grow")
	hear(t, "grown")
	held, _ := strconv.Atoi(service.Read("memory.current"))
	t.Logf("the service has grown to %d MiB; the hog's memory.events: %q", held>>20, hog.Read("memory.events"))
	if hog.Count("memory.events", "oom_kill") == 0 || service.Count("memory.events", "oom_kill") > 0 || held>>20 < steps*32 {
		t.Errorf("the hog was not the one to be stopped; the service's memory.events: %q", service.Read("memory.events"))
	}
	// Only a shortage of the whole machine, or the service's own limit, makes the kernel look at the service's pages.
	if scanned := service.Count("memory.stat", "pgscan"); scanned > 0 {
		t.Errorf("the kernel scanned %d of the service's pages", scanned)
	}
}

// The host now and then stops the emulated CPUs, and the second in which that happens says nothing about the hog.
// So the checks compare the medians of alternating seconds, and take more of them before they give up.
const fewestSeconds, mostSeconds = 3, 21

// checkCPUTime checks that a spinning hog gets idle CPUs, and gives them back once the service works.
func checkCPUTime(t *testing.T, service, hog cgroup.Dir, startWork func()) {
	const squeeze = 4 * time.Second // The agent takes a few rounds to follow.
	var hogAlone, hogBeside, alone, beside []float64
	measureUntil := func(holds func() bool, measure func()) bool {
		for n := 1; n <= mostSeconds; n++ {
			measure()
			if n >= fewestSeconds && holds() {
				return true
			}
		}
		return false
	}
	time.Sleep(squeeze)
	if !measureUntil(func() bool { return median(hogAlone) >= 0.3 }, func() { hogAlone = append(hogAlone, cpusUsed(hog)[0]) }) {
		t.Errorf("the hog does not get idle CPUs: %.3f", hogAlone)
	}
	startWork()
	time.Sleep(squeeze)
	unhindered := measureUntil(func() bool { return median(alone) >= 1.5 && median(beside) >= 0.95*median(alone) }, func() {
		both := cpusUsed(service, hog)
		beside, hogBeside = append(beside, both[0]), append(hogBeside, both[1])
		must(t, hog.Write("cgroup.freeze", "1"))
		alone = append(alone, cpusUsed(service)[0])
		must(t, hog.Write("cgroup.freeze", "0"))
	})
	t.Logf("the service has %.3f CPUs alone and %.3f beside the hog (%.1f%%); the hog has %.3f alone and %.3f beside the service",
		median(alone), median(beside), 100*median(beside)/median(alone), median(hogAlone), median(hogBeside))
	t.Logf("by second, the service has %.3f alone and %.3f beside the hog", alone, beside)
	if !unhindered {
		t.Error("the hog holds the service back, or the service does not get idle CPUs")
	}
}

// cpusUsed returns how many CPUs each cgroup uses in the next second.
func cpusUsed(groups ...cgroup.Dir) []float64 {
	start, used := time.Now(), make([]float64, len(groups))
	for i, group := range groups {
		used[i] = -float64(group.Count("cpu.stat", "usage_usec"))
	}
	time.Sleep(time.Second)
	for i, group := range groups {
		used[i] += float64(group.Count("cpu.stat", "usage_usec"))
	}
	elapsed := float64(time.Since(start).Microseconds())
	for i := range used {
		used[i] /= elapsed
	}
	return used
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
