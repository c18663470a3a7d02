//go:build e2e

package rig

import (
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	sandboxEnv = "TOPOPLACE_RIG_SANDBOX"
	logsEnv    = "TOPOPLACE_RIG_LOGS"
	workDir    = "/run/rig"
	logDir     = workDir + "/logs"
	// hostIP is an alias of the private loopback interface.
	// A kubelet does not accept 127.0.0.1 as its address.
	hostIP = "198.51.100.1"
)

// kubeletSysctls are the kernel settings that a kubelet would otherwise write.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// Main is a TestMain that runs the tests in the sandbox. It first builds the
// given main packages and puts them on PATH.
func Main(m *testing.M, packages ...string) {
	log.SetFlags(0)
	switch {
	case os.Getenv(viewEnv) != "":
		log.Fatal(enterView())
	case os.Getenv(sandboxEnv) != "" && os.Getpid() == 1:
		if err := isolate(); err != nil {
			log.Fatal("isolating the rig: ", err)
		}
		os.Exit(m.Run())
	}
	if err := runSandbox(packages); err != nil {
		log.Fatal(err)
	}
}

func runSandbox(packages []string) error {
	bin, err := os.MkdirTemp("", "rig")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bin)
	// Pods run as other users.
	if err := os.Chmod(bin, 0o755); err != nil {
		return err
	}
	for _, pkg := range packages {
		if out, err := exec.Command("go", "build", "-o", bin, pkg).CombinedOutput(); err != nil {
			return fmt.Errorf("building %s: %w\n%s", pkg, err, out)
		}
	}
	// The file with which go test caches results is out of the sandbox's reach.
	args := slices.DeleteFunc(slices.Clone(os.Args[1:]), func(arg string) bool { return strings.HasPrefix(arg, "-test.testlogfile") })
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Env = []string{
		sandboxEnv + "=1", logsEnv + "=" + os.Getenv(logsEnv), "HOME=" + workDir, "TMPDIR=" + workDir,
		"PATH=" + bin + string(filepath.ListSeparator) + os.Getenv("PATH"),
	}
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		Pdeathsig:  syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig follows the parent thread.
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("creating namespaces, which needs root: %w", err)
	}
	return cmd.Wait()
}

// isolate makes every inherited mount read-only, cgroups included, and adds scratch space.
func isolate() error {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := setReadOnly("/", true); err != nil {
		return err
	}
	for _, dir := range []string{"/run", "/var/lib", "/var/log"} {
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
			return fmt.Errorf("mounting %s: %w", dir, err)
		}
	}
	if err := errors.Join(os.MkdirAll(logDir, 0o755), unix.Mount("proc", "/proc", "proc", 0, "")); err != nil {
		return err
	}
	if kept := os.Getenv(logsEnv); kept != "" {
		if err := (mount{Source: kept, Target: logDir}).apply(); err != nil {
			return err
		}
	}
	if err := (mount{Source: "/proc/sys", Target: "/proc/sys", ReadOnly: true}).apply(); err != nil {
		return err
	}
	if err := writeFiles(workDir+"/sysctl", kubeletSysctls); err != nil {
		return err
	}
	for name := range kubeletSysctls {
		if err := (mount{Source: workDir + "/sysctl/" + name, Target: "/proc/sys/" + name}).apply(); err != nil {
			return err
		}
	}
	return raiseLoopback()
}

func setReadOnly(path string, readOnly bool) error {
	attr := unix.MountAttr{Attr_clr: unix.MOUNT_ATTR_RDONLY}
	if readOnly {
		attr = unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}
	}
	return os.NewSyscallError("mount_setattr "+path, unix.MountSetattr(unix.AT_FDCWD, path, unix.AT_RECURSIVE, &attr))
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, loErr := unix.NewIfreq("lo")
	alias, aliasErr := unix.NewIfreq("lo:host")
	if err := errors.Join(loErr, aliasErr); err != nil {
		return err
	}
	lo.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return errors.Join(
		unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo),
		alias.SetInet4Addr(net.ParseIP(hostIP).To4()),
		unix.IoctlIfreq(fd, unix.SIOCSIFADDR, alias),
	)
}

// writeFiles writes contents, keyed by path, under root.
func writeFiles(root string, files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}
