//go:build !linux

package pin

import (
	"errors"
	"os"
	"os/exec"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/fleet"
)

// Start needs Linux.
func Start(func() *exec.Cmd, Limits) (*Process, error) { return nil, errors.ErrUnsupported }

// Move needs Linux.
func Move(cgroup.Dir, []int, fleet.CPUSet) error { return errors.ErrUnsupported }

// Close has nothing to remove off Linux.
func (*Process) Close() {}

// Relayed is empty off Linux.
func Relayed() []os.Signal { return nil }

// Relay needs Linux.
func (*Process) Relay(os.Signal) {}
