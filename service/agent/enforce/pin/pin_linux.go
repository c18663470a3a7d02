package pin

import (
	"errors"
	"fmt"
	"math/bits"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/topoplace/topoplace/service/fleet"
)

// Start starts a command within limits. It may call command twice, since a
// start inside a cgroup can fail where one outside works.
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
	if len(limits.MemoryNodes) > 0 {
		p.NoMemoryPolicy = bindMemory(limits.MemoryNodes)
	}
	if p.Cgroup != "" {
		p.NoCgroup = p.startInCgroup(command())
		if p.NoCgroup == nil {
			return nil
		}
		p.Close()
		p.Cgroup, p.Cpuset = "", false
	}
	p.Cmd = command()
	return p.Start()
}

func (p *Process) startInCgroup(cmd *exec.Cmd) error {
	dir, err := os.Open(p.Cgroup)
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

// Move confines a running command, given by all of its threads, to other CPUs.
func (p *Process) Move(threads []int, cpus fleet.CPUSet) error {
	if p.Cpuset {
		if err := writeControl(p.Cgroup, "cpuset.cpus", cpus.String()); err != nil {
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
