package slurm

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// job is a line of Slurm's queue. All waiting tasks of an array share one.
type job struct {
	id, state, uid, user, restarts, task, nodes string
	// name and comment are whatever the user chose.
	name, comment string
}

var queueFields = []string{"JobID", "State", "UserID", "UserName", "RestartCnt", "ArrayTaskID", "NodeList", "Name", "Comment"}

type phase int

const (
	// transient is any state that is brief or unknown, in which a job keeps what it has.
	transient phase = iota
	waiting
	running
	// completing leads to ended, or to waiting if the job was requeued.
	completing
	ended
)

func (j job) phase() phase {
	switch j.state {
	case "PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT", "RESV_DEL_HOLD":
		return waiting
	case "RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED":
		return running
	case "COMPLETING":
		return completing
	case "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REVOKED":
		return ended
	default:
		return transient
	}
}

func (j job) inArray() bool { return j.task != "N/A" }

// queue returns the jobs that match squeue's filters, with those that ended lately.
func queue(ctx context.Context, filters ...string) ([]job, error) {
	// A name or comment can hold any separator that is known beforehand.
	separator := "|" + rand.Text() + "|"
	format := "--Format=" + strings.Join(queueFields, ":"+separator+",") + ":" + separator
	text, err := runCommand(ctx, "squeue", append(filters, "--all", "--local", "--states=all", "--noheader", format)...)
	if err != nil {
		return nil, err
	}
	return parseQueue(text, separator)
}

func parseQueue(text, separator string) ([]job, error) {
	var jobs []job
	f := strings.Split(text, separator)
	for ; len(f) > len(queueFields); f = f[len(queueFields):] {
		j := job{strings.TrimSpace(f[0]), f[1], f[2], f[3], f[4], f[5], f[6], f[7], f[8]}
		if _, err := strconv.ParseUint(j.id, 10, 32); err != nil {
			return nil, fmt.Errorf("squeue printed %.40q for a job id", j.id)
		}
		jobs = append(jobs, j)
	}
	// To misread the queue as empty would release every job.
	if len(f) > 1 || strings.TrimSpace(f[0]) != "" {
		return nil, fmt.Errorf("squeue printed %.80q, which is not the format asked for", strings.Join(f, " "))
	}
	return jobs, nil
}

// allocation is what a job has on one node, in Slurm's own numbers.
type allocation struct {
	node       string
	cpus, gpus fleet.CPUSet
	mebibytes  int64
}

var (
	allocationLine = regexp.MustCompile(`^ +Nodes=(\S+) CPU_IDs=(\S*) Mem=(\d+) GRES=(\S*)`)
	gpuIndexes     = regexp.MustCompile(`(?:^|,)gpu(?::[^(,]*)?\(IDX:([0-9,-]+)\)`)
)

func (j job) allocations(ctx context.Context) ([]allocation, error) {
	text, err := runCommand(ctx, "scontrol", "--details", "show", "job", j.id)
	if err != nil {
		return nil, err
	}
	return j.parseAllocations(text)
}

// parseAllocations reads the first list of nodes after the job's own heading. The text
// may show a whole array, and a name or comment may look like such a list.
func (j job) parseAllocations(text string) ([]allocation, error) {
	_, text, _ = strings.Cut("\n"+text, "\nJobId="+j.id+" ")
	_, text, _ = strings.Cut(text, "JobName="+j.name+"\n")
	before, text, _ := strings.Cut(text, "\n   JOB_GRES=")
	_, text, _ = strings.Cut(text, "\n")
	var allocations []allocation
	for line := range strings.Lines(text) {
		match := allocationLine.FindStringSubmatch(line)
		if match == nil {
			break
		}
		alike, err := parseAllocationLine(match[1], match[2], match[3], match[4])
		if err != nil {
			return nil, fmt.Errorf("scontrol printed %.200q: %w", strings.TrimSpace(line), err)
		}
		allocations = append(allocations, alike...)
	}
	if len(allocations) == 0 || strings.Contains(before, "\nJobId=") {
		return nil, fmt.Errorf("scontrol shows no cores for job %s", j.id)
	}
	return allocations, nil
}

func parseAllocationLine(hosts, cpuIDs, memory, gres string) ([]allocation, error) {
	var indexes []string
	for _, match := range gpuIndexes.FindAllStringSubmatch(gres, -1) {
		indexes = append(indexes, match[1])
	}
	nodes, errNodes := expandHosts(hosts)
	cpus, errCPUs := fleet.ParseCPUSet(cpuIDs)
	gpus, errGPUs := fleet.ParseCPUSet(strings.Join(indexes, ","))
	mebibytes, errMemory := strconv.ParseInt(memory, 10, 64)
	allocations := make([]allocation, len(nodes))
	for i, node := range nodes {
		allocations[i] = allocation{node: node, cpus: cpus, gpus: gpus, mebibytes: mebibytes}
	}
	return allocations, cmp.Or(errNodes, errCPUs, errGPUs, errMemory)
}
