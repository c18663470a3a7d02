// Package job recognizes the processes of a wrapped command, long after the
// wrapper may have died.
//
// A job has a random mark, which its reservation records and every one of its
// processes inherits in up to three ways: as the soft limit on file locks, in
// the environment, and in the name of its cgroup. Linux has not enforced that
// limit since 2.4, it survives setsid, exec and a cleared environment, and any
// user can read it. A process with any of the three belongs to the job.
// The limit's lowest bits also give the process's Role.
package job

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"time"
)

// Source is the source of reservations that wrap a command.
const Source = "run"

// The annotations that tie a reservation to its processes.
const (
	annotationMark         = "topoplace.io/run-mark"
	annotationBoot         = "topoplace.io/run-boot-id"
	annotationPIDNamespace = "topoplace.io/run-pid-namespace"
	annotationWrapper      = "topoplace.io/run-wrapper"
)

const (
	markVariable = "TOPOPLACE_RUN"
	// CgroupPrefix starts the name of every job's cgroup.
	CgroupPrefix = "topoplace-"
)

// Mark tells one job from every other. It is large, so that it limits nothing anywhere.
type Mark uint64

// Role is what a process is to its job.
type Role uint64

// The roles. Shared and Exclusive are those of a command, by the kind of its CPUs.
const (
	Wrapper   Role = 0
	Shared    Role = 1
	Exclusive Role = 3
	roleBits       = 3
)

// StopGrace is how long a released job has between SIGTERM and SIGKILL.
const StopGrace = 10 * time.Second

// NewMark returns a random mark.
func NewMark() Mark { return Mark(1<<62 | rand.Uint64()>>2 | roleBits) }

// SameJob compares two marks, whatever roles they carry.
func (m Mark) SameJob(other Mark) bool { return m|roleBits == other|roleBits }

func (m Mark) String() string { return strconv.FormatUint(uint64(m), 10) }

// Variable returns the environment entry that carries the mark.
func (m Mark) Variable() string { return markVariable + "=" + m.String() }

// Cgroup returns the name of the job's cgroup.
func (m Mark) Cgroup() string { return CgroupPrefix + m.String() }

// Annotations describe a job that this process wraps, for its reservation.
func (t *Table) Annotations(m Mark) (map[string]string, error) {
	boot, namespace, self := t.BootID(), t.pidNamespace(), t.identity(os.Getpid())
	if boot == "" || namespace == "" || self == "" {
		return nil, fmt.Errorf("%s is not Linux's process table", t.dir)
	}
	return map[string]string{annotationMark: m.String(), annotationBoot: boot, annotationPIDNamespace: namespace, annotationWrapper: self}, nil
}

// MarkOf returns the mark in a reservation's annotations, or zero.
func MarkOf(annotations map[string]string) Mark {
	mark, err := strconv.ParseUint(annotations[annotationMark], 10, 63)
	if err != nil {
		return 0
	}
	return Mark(mark)
}

// Gone reports whether the wrapper and every process of a job have ended. Where
// that cannot be known from here, it returns false and the reason.
func (t *Table) Gone(annotations map[string]string) (bool, error) {
	mark, boot := MarkOf(annotations), t.BootID()
	switch {
	case mark == 0 || annotations[annotationBoot] == "":
		return false, errors.New("its annotations do not say which processes it is for")
	case boot == "":
		return false, errors.New("this machine's boot id cannot be read")
	case boot != annotations[annotationBoot]:
		return true, nil
	}
	sameNamespace := t.pidNamespace() == annotations[annotationPIDNamespace]
	if !t.seesOtherUsers() || !sameNamespace && t.pidNamespace() != hostPIDNamespace {
		return false, errors.New("its processes are hidden from the agent, by a PID namespace or by hidepid")
	}
	wrapper := annotations[annotationWrapper]
	pid, _, _ := strings.Cut(wrapper, "/")
	if id, err := strconv.Atoi(pid); err == nil && sameNamespace && t.identity(id) == wrapper {
		return false, nil
	}
	pids, err := t.Marked(mark)
	return err == nil && len(pids) == 0, err
}

// MayBelong reports whether a process is a job's, or cannot be told from one.
// The id is the host's, as GPU drivers give it.
func (t *Table) MayBelong(pid int, annotations map[string]string) bool {
	mark := MarkOf(annotations)
	return mark == 0 || pid == 0 || !t.seesHost() || t.carries(pid, mark)
}
