//go:build e2e

package faults

import (
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"
)

var (
	seed      = flag.Uint64("seed", 1, "the seed of the clients' requests and of the faults")
	kills     = flag.Int("kills", 10, "how often to kill the server on bbolt; its other faults grow in step")
	failovers = flag.Int("failovers", 3, "how often to take the leader away on etcd; its other faults grow in step")
	lease     = flag.Duration("lease", 2*time.Second, "the replicas' --etcd-lease")
)

// binEnv names the folder of built programs, and is set once the tests have their namespace.
const binEnv = "TOPOPLACE_FAULTS_BIN"

func binary() string { return filepath.Join(os.Getenv(binEnv), "topoplace") }

// TestMain builds topoplace, and runs the tests again in a mount namespace, which takes their small disks with it.
func TestMain(m *testing.M) {
	if os.Getenv(binEnv) != "" {
		os.Exit(m.Run())
	}
	if err := runInNamespace(); err != nil {
		log.Fatal(err)
	}
}

func runInNamespace() error {
	bin, err := os.MkdirTemp("", "faults")
	if err != nil {
		return err
	}
	defer os.RemoveAll(bin)
	if err := build(filepath.Join(bin, "topoplace")); err != nil {
		return err
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), binEnv+"="+bin), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // Pdeathsig follows the parent thread.
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("creating a mount namespace, which needs root or user namespaces: %w", err)
	}
	return cmd.Wait()
}

func build(path string, flags ...string) error {
	args := append(append([]string{"build", "-ldflags=-w", "-o", path}, flags...), "../../cmd/topoplace")
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("building topoplace: %w\n%s", err, out)
	}
	return nil
}
