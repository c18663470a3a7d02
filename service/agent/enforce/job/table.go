package job

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// hostPIDNamespace is the kernel's fixed name for its first PID namespace, which sees every process.
const hostPIDNamespace = "pid:[4026531836]"

// Table reads the kernel's process table.
type Table struct{ dir string }

// Processes returns this machine's table.
func Processes() *Table { return &Table{dir: "/proc"} }

// read returns nothing for a process that has ended or hides the file.
func (t *Table) read(pid int, file string) string {
	raw, _ := os.ReadFile(filepath.Join(t.dir, strconv.Itoa(pid), file))
	return string(raw)
}

// BootID returns the id that the kernel draws at each boot, or nothing.
func (t *Table) BootID() string {
	raw, _ := os.ReadFile(filepath.Join(t.dir, "sys/kernel/random/boot_id"))
	return strings.TrimSpace(string(raw))
}

func (t *Table) pidNamespace() string {
	name, _ := os.Readlink(filepath.Join(t.dir, "self/ns/pid"))
	return name
}

// seesOtherUsers is false under hidepid, which hides init too.
func (t *Table) seesOtherUsers() bool { return t.read(1, "stat") != "" }

func (t *Table) seesHost() bool { return t.pidNamespace() == hostPIDNamespace && t.seesOtherUsers() }

// stat returns the fields that follow the command's name, which may itself hold spaces and brackets.
func (t *Table) stat(pid int) []string {
	stat := t.read(pid, "stat")
	return strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
}

// identity returns a running process's id and start time, which together are never reused, or nothing.
func (t *Table) identity(pid int) string {
	const state, threads, startTime = 0, 17, 19
	fields := t.stat(pid)
	// A process whose first thread alone has ended shows as a zombie too.
	if len(fields) <= startTime || fields[state] == "Z" && fields[threads] == "1" || fields[state] == "X" {
		return ""
	}
	return fmt.Sprintf("%d/%s", pid, fields[startTime])
}

// Exited reports whether a process, by the host's id, is known to have ended.
func (t *Table) Exited(pid int) bool { return pid != 0 && t.seesHost() && t.identity(pid) == "" }

// limitMark returns the mark and role in a process's limit on file locks, or zero.
func (t *Table) limitMark(pid int) Mark {
	_, line, _ := strings.Cut(t.read(pid, "limits"), "Max file locks")
	soft, _, _ := strings.Cut(strings.TrimSpace(line), " ")
	limit, err := strconv.ParseUint(soft, 10, 63)
	if err != nil || limit>>62 != 1 {
		return 0
	}
	return Mark(limit)
}

// Process is a running process that has a mark in its limit on file locks.
type Process struct {
	PID  int
	Mark Mark
	Role Role
}

// AllMarked returns the processes of every job, other than this one.
func (t *Table) AllMarked() ([]Process, error) {
	pids, err := t.numbers()
	var marked []Process
	for _, pid := range pids {
		if mark := t.limitMark(pid); mark != 0 && pid != os.Getpid() && t.identity(pid) != "" {
			marked = append(marked, Process{PID: pid, Mark: mark, Role: Role(mark & roleBits)})
		}
	}
	return marked, err
}

// MayRunOn reports whether any thread of a process is allowed on one of the CPUs.
func (t *Table) MayRunOn(pid int, cpus fleet.CPUSet) bool {
	return slices.ContainsFunc(t.Threads(pid), func(thread int) bool {
		_, rest, _ := strings.Cut(t.read(pid, fmt.Sprintf("task/%d/status", thread)), "\nCpus_allowed_list:")
		list, _, _ := strings.Cut(rest, "\n")
		allowed, _ := fleet.ParseCPUSet(strings.TrimSpace(list)) // A thread that has ended has none.
		return !allowed.Intersection(cpus).IsEmpty()
	})
}

// Signal sends a signal to the processes of a job's command, and not to its wrapper.
func (t *Table) Signal(m Mark, signal os.Signal) error {
	pids, err := t.Marked(m)
	for _, pid := range pids {
		// The handle is taken before the mark is read again, so that a reused id cannot get the signal.
		process, _ := os.FindProcess(pid) // It never fails on Unix.
		if t.carries(pid, m) && t.limitMark(pid) != m&^roleBits {
			if failure := process.Signal(signal); failure != nil && !errors.Is(failure, os.ErrProcessDone) {
				err = fmt.Errorf("process %d: %w", pid, failure)
			}
		}
		_ = process.Release() // It only closes the handle.
	}
	return err
}

func (t *Table) carries(pid int, m Mark) bool {
	return t.limitMark(pid).SameJob(m) ||
		strings.Contains(t.read(pid, "cgroup"), "/"+m.Cgroup()) ||
		slices.Contains(strings.Split(t.read(pid, "environ"), "\x00"), m.Variable())
}

// Marked returns the running processes of a job, other than this one.
func (t *Table) Marked(m Mark) ([]int, error) {
	pids, err := t.numbers()
	return slices.DeleteFunc(pids, func(pid int) bool {
		return pid == os.Getpid() || !t.carries(pid, m) || t.identity(pid) == ""
	}), err
}

// Threads returns the ids of the threads of some processes.
func (t *Table) Threads(pids ...int) (threads []int) {
	for _, pid := range pids {
		ids, _ := t.numbers(strconv.Itoa(pid), "task") // A process that has ended has none.
		threads = append(threads, ids...)
	}
	return threads
}

// CgroupOf returns the path of a process's cgroup v2, or nothing.
func (t *Table) CgroupOf(pid int) string {
	for line := range strings.Lines(t.read(pid, "cgroup")) {
		if path, ok := strings.CutPrefix(strings.TrimSpace(line), "0::"); ok {
			return path
		}
	}
	return ""
}

// Use returns the CPU time of some processes and of the children that they have waited for, and their anonymous memory.
func (t *Table) Use(pids []int) (spent time.Duration, memoryBytes int64) {
	// Linux gives these four times in hundredths of a second.
	const userTime, childrenSystemTime, tick = 11, 14, 10 * time.Millisecond
	for _, pid := range pids {
		if fields := t.stat(pid); len(fields) > childrenSystemTime {
			for _, field := range fields[userTime : childrenSystemTime+1] {
				ticks, _ := strconv.ParseInt(field, 10, 64)
				spent += time.Duration(ticks) * tick
			}
		}
		_, rest, _ := strings.Cut(t.read(pid, "status"), "\nRssAnon:")
		size, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
		kibibytes, _ := strconv.ParseInt(size, 10, 64)
		memoryBytes += kibibytes << 10
	}
	return spent, memoryBytes
}

func (t *Table) numbers(folder ...string) ([]int, error) {
	entries, err := os.ReadDir(filepath.Join(t.dir, filepath.Join(folder...)))
	var numbers []int
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers, err
}

// Describe returns the user and the name of a process, by the host's id, as far as they can be seen.
func (t *Table) Describe(pid int) (userName, command string) {
	if !t.seesHost() {
		return "", ""
	}
	for line := range strings.Lines(t.read(pid, "status")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[0] == "Uid:" {
			userName = fields[1]
		}
	}
	if account, err := user.LookupId(userName); err == nil {
		userName = account.Username
	}
	return strings.ToValidUTF8(userName, "?"), strings.ToValidUTF8(strings.TrimSpace(t.read(pid, "comm")), "?")
}
