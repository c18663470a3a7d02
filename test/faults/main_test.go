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

	"github.com/topoplace/topoplace/test/etcdrig"
)

var (
	seed       = flag.Uint64("seed", 1, "the seed of the clients' requests and of the faults")
	kills      = flag.Int("kills", 10, "how often to kill the server on bbolt; its other faults grow in step")
	failovers  = flag.Int("failovers", 3, "how often to take the leader away on etcd; its other faults grow in step")
	outages    = flag.Int("outages", 1, "how often at least etcd loses a member, and its quorum")
	partitions = flag.Int("partitions", 1, "how often to cut the network in each of five ways")
	lease      = flag.Duration("lease", 2*time.Second, "the replicas' --etcd-lease")
)

// binEnv names the folder of built programs, and is set once the tests have their namespace.
const binEnv = "TOPOPLACE_FAULTS_BIN"

func binary() string { return filepath.Join(os.Getenv(binEnv), "topoplace") }

// TestMain builds topoplace, and runs the tests again in mount and network namespaces, which take their disks and hosts with them.
func TestMain(m *testing.M) {
	if os.Getenv(binEnv) != "" {
		if err := etcdrig.BecomeRouter(); err != nil {
			log.Fatal(err)
		}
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
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // Pdeathsig follows the parent thread.
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("creating namespaces, which needs root or user namespaces: %w", err)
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
