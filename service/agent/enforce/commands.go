package enforce

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/agent/enforce/cgroup"
	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/agent/enforce/pin"
	"github.com/topoplace/topoplace/service/fleet"
)

// rescanInterval bounds how late the agent notices that a wrapper has died, and how late
// a move that failed is tried again. Either takes a scan, which reads a file of every process.
const rescanInterval = 5 * time.Second

// Commands finds the commands of "topoplace run", and keeps those that share off the CPUs that others are granted.
type Commands struct {
	// Own is a wrapper's own command. It is zero in the agent, which looks after those whose wrappers have died.
	Own job.Mark

	// marked is the last scan, which was made under the plan scannedFor.
	marked     []job.Process
	scannedFor *Plan
	scannedAt  time.Time
	// complete is set if that scan will do until the plan changes.
	complete bool
	// moves has each command's last move.
	moves map[job.Mark]attempt
}

// attempt is one try at moving a command to some CPUs.
type attempt struct {
	cpus fleet.CPUSet
	at   time.Time
	err  error
}

func (c *Commands) apply(plan *Plan) (tasks []Task, err error) {
	own := plan.Command(c.Own)
	members := slices.DeleteFunc(slices.Clone(plan.Members), func(m *Member) bool {
		if c.Own != 0 && m != own {
			// A wrapper needs another's command only to share with it what is lent.
			return own == nil || !own.Reclaimable || !m.Reclaimable || plan.Command(m.Mark) != m
		}
		return plan.Command(m.Mark) != m || !m.CPUs.IsEmpty() && len(m.CacheWays) == 0
	})
	if len(members) > 0 && (plan != c.scannedFor || !c.complete || c.Own == 0 && time.Since(c.scannedAt) > rescanInterval) {
		c.marked, _ = job.Processes().AllMarked() // Off Linux there is no table, and no command.
		c.scannedFor, c.scannedAt, c.complete = plan, time.Now(), true
	}
	moves := map[job.Mark]attempt{}
	for _, m := range members {
		task := c.find(m)
		// The processes of a task without a cgroup come and go, and only a scan shows them.
		if (m.Reclaimable || len(m.CacheWays) > 0) && task.Cgroup == "" {
			c.complete = false
		}
		if len(task.PIDs) == 0 {
			continue
		}
		tasks = append(tasks, task)
		pool := plan.pool(m)
		if task.elsewhere || !m.CPUs.IsEmpty() || pool.IsEmpty() {
			continue
		}
		last := c.moves[m.Mark]
		if !pool.Equal(last.cpus) || last.err != nil && time.Since(last.at) > rescanInterval {
			last = attempt{pool, time.Now(), move(task, pool)}
		}
		moves[m.Mark], err = last, errors.Join(err, last.err)
	}
	c.moves = moves
	return tasks, err
}

func (c *Commands) find(m *Member) Task {
	task := Task{Member: m, elsewhere: c.Own != 0 && !c.Own.SameJob(m.Mark)}
	for _, p := range c.marked {
		switch {
		case !p.Mark.SameJob(m.Mark):
		case p.Role == job.Wrapper:
			task.elsewhere = task.elsewhere || c.Own == 0
		default:
			task.PIDs = append(task.PIDs, p.PID)
			if task.Cgroup == "" {
				task.Cgroup = ownCgroup(p.PID, m.Mark)
			}
		}
	}
	return task
}

// ownCgroup returns the cgroup that was made for a process's job, if the process is in one.
func ownCgroup(pid int, mark job.Mark) cgroup.Dir {
	parent, _, found := strings.Cut(job.Processes().CgroupOf(pid), "/"+mark.Cgroup())
	if !found {
		return ""
	}
	return cgroup.Mount.Join(parent).Join(mark.Cgroup())
}

func move(task Task, pool fleet.CPUSet) error {
	// This also finds the processes that have changed the limit in which they carry the mark.
	pids, _ := job.Processes().Marked(task.Mark)
	if err := pin.Move(task.Cgroup, job.Processes().Threads(pids...), pool); err != nil {
		return fmt.Errorf("cannot move the command of %s to the shared CPUs %s: %w", task.Key, pool, err)
	}
	return nil
}
