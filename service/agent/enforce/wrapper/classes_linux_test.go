package wrapper

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/renameio/v2"
)

func reclaimable(c *Command) { c.Workload.Reclaimable = true }

func TestClassesOfService(t *testing.T) {
	r := newRig(t)
	own, err := os.ReadFile("/proc/self/oom_score_adj")
	must(t, err)
	// The 41st field is the scheduling policy, and 5 is SCHED_IDLE.
	const script = `echo $(cat /proc/self/oom_score_adj) $(cut -d' ' -f41 /proc/self/stat)`
	for _, tc := range []struct {
		want   string
		adjust []func(*Command)
	}{
		{"1000 5", []func(*Command){asking("memory", "64Mi"), reclaimable}},
		{"500 0", nil},
		{strings.TrimSpace(string(own)) + " 0", []func(*Command){asking("memory", "64Mi")}},
	} {
		s := r.start(script, tc.adjust...)
		if got := s.line(); got != tc.want {
			t.Errorf("its score and policy are %q, want %q", got, tc.want)
		}
		s.ends(t, 0)
	}
}

func TestAReclaimableCommandGivesWayWhileTheServerIsAway(t *testing.T) {
	r, root := newRig(t), t.TempDir()
	must(t, os.Mkdir(filepath.Join(root, "proc"), 0o755))
	setFree := func(kibibytes int) {
		must(t, renameio.WriteFile(filepath.Join(root, "proc/meminfo"), fmt.Appendf(nil, "MemFree: %d kB\n", kibibytes), 0o644))
	}
	setFree(1 << 19)
	var clock sync.WaitGroup
	t.Cleanup(clock.Wait)
	clock.Go(func() {
		for ticks := 0; sleep(t.Context(), 50*time.Millisecond); ticks += 5 {
			// If this fails nothing is measured, and the command is never killed.
			_ = renameio.WriteFile(filepath.Join(root, "proc/stat"), fmt.Appendf(nil, "cpu%d 0 0 0 %d 0 0 0 0 0 0\n", r.cpu, ticks), 0o644)
		}
	})
	s := r.start("echo ready; read line; echo alive; read line", asking("memory", "512Mi"), reclaimable, func(c *Command) { c.root, c.TimeLimit = root, time.Minute })
	s.line()
	r.Stop()
	time.Sleep(1500 * time.Millisecond) // A round with enough memory.
	_, err := s.input.WriteString("\n")
	if got := s.line(); err != nil || got != "alive" {
		t.Fatalf("with memory to spare: %q, %v", got, err)
	}
	setFree(0)
	s.hears(t, "ordinary work needs its memory")
	s.ends(t, 128+int(syscall.SIGKILL))
}
