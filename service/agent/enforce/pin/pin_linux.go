package pin

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/fleet"
)

// Start starts a command within limits. It may call command twice, since a
// start inside a cgroup can fail where one outside works. Calls must take turns.
func Start(command func() *exec.Cmd, limits Limits) (*Process, error) {
	p := &Process{NoCgroup: errors.New("turned off")}
	if limits.Cgroup != "" {
		p.NoCgroup = p.makeCgroup(limits)
	}
	done := make(chan error)
	go func() {
		// A child inherits from the thread that forks it. The thread is never
		// unlocked, so it ends with this goroutine and its settings go with it.
		runtime.LockOSThread()
		done <- p.startOnThread(command, limits)
	}()
	if err := <-done; err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Process) startOnThread(command func() *exec.Cmd, limits Limits) error {
	if err := confineThread(limits); err != nil {
		return err
	}
	if !limits.MemoryNodes.IsEmpty() {
		p.NoMemoryPolicy = bindMemory(limits.MemoryNodes.List())
	}
	if limits.Reclaimable {
		if err := unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_IDLE, Nice: 19}, 0); err != nil {
			return fmt.Errorf("entering the idle scheduling class: %w", err)
		}
	}
	// The score is the whole process's, so the caller has the command's for as long as it takes to hand it down.
	const self = cgroup.Dir("/proc/self")
	own := self.Read("oom_score_adj")
	defer func() { _ = self.Set("oom_score_adj", own) }()
	setScore := func() {
		// Only root may lower it, and others keep the one that they have.
		if score := p.oomScore(limits); score != 0 {
			_ = self.Set("oom_score_adj", strconv.Itoa(score))
		} else {
			_ = self.Set("oom_score_adj", own)
		}
	}
	setScore()
	if p.Cgroup != "" {
		p.NoCgroup = p.startInCgroup(command())
		if p.NoCgroup == nil {
			return nil
		}
		p.Close()
		p.Cgroup = ""
		setScore()
	}
	p.Cmd = command()
	return p.Start()
}

// oomScore returns zero for a command that keeps its caller's. Only one that cannot outgrow its reservation is spared.
func (p *Process) oomScore(limits Limits) int {
	switch {
	case limits.Reclaimable:
		return OOMScoreReclaimable
	case limits.MemoryBytes == 0:
		return oomScoreUnreserved
	case p.Cgroup.Has("memory.max"):
		return oomScoreReserved
	}
	return 0
}

func (p *Process) startInCgroup(cmd *exec.Cmd) error {
	dir, err := os.Open(string(p.Cgroup))
	if err != nil {
		return err
	}
	defer dir.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("starting in one needs Linux 5.7 and clone3: %w", err)
	}
	p.Cmd = cmd
	return nil
}

// mask is a kernel bitmap with room for every CPU id. unix.CPUSet ends at 1023.
type mask [(fleet.MaxCPUID + 1) / bits.UintSize]uint

func newMask(ids []int) *mask {
	var m mask
	for _, id := range ids {
		m[id/bits.UintSize] |= 1 << (id % bits.UintSize)
	}
	return &m
}

// affinity sets or gets a thread's CPUs. Thread 0 is the caller.
func affinity(call uintptr, thread int, m *mask) error {
	if _, _, errno := unix.RawSyscall(call, uintptr(thread), unsafe.Sizeof(*m), uintptr(unsafe.Pointer(m))); errno != 0 {
		return errno
	}
	return nil
}

// confineThread reads the affinity back, because the kernel silently leaves out CPUs that the caller's cpuset lacks.
func confineThread(limits Limits) error {
	want, got := newMask(limits.CPUs.List()), &mask{}
	err := affinity(unix.SYS_SCHED_SETAFFINITY, 0, want)
	if err == nil {
		err = affinity(unix.SYS_SCHED_GETAFFINITY, 0, got)
	}
	if errors.Is(err, unix.EINVAL) || err == nil && !limits.Shared && *got != *want {
		return fmt.Errorf("CPUs %s are not all open to this process: its container or cgroup has fewer than the node", limits.CPUs)
	}
	if err != nil {
		return fmt.Errorf("setting the CPU affinity: %w", err)
	}
	return nil
}

func bindMemory(nodes []int) error {
	const mpolBind = 2
	// The kernel reads one bit fewer than it is told.
	const maxNode = fleet.MaxNUMAID + 2
	_, _, errno := unix.RawSyscall(unix.SYS_SET_MEMPOLICY, mpolBind, uintptr(unsafe.Pointer(newMask(nodes))), maxNode)
	if errno != 0 {
		return os.NewSyscallError("set_mempolicy", errno)
	}
	return nil
}

// Move confines a running command, given by all of its threads and by its cgroup if it has one, to other CPUs.
func Move(dir cgroup.Dir, threads []int, cpus fleet.CPUSet) error {
	if dir != "" {
		if err := dir.Set("cpuset.cpus", cpus.String()); err != nil {
			return err
		}
	}
	var failure error
	m := newMask(cpus.List())
	for _, thread := range threads {
		if err := affinity(unix.SYS_SCHED_SETAFFINITY, thread, m); err != nil && !errors.Is(err, unix.ESRCH) {
			failure = fmt.Errorf("thread %d: %w", thread, err)
		}
	}
	return failure
}
