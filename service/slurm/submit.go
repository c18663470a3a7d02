package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

const cleanupTimeout = 30 * time.Second

// Submission is a job for sbatch, with the workload to reserve for it.
type Submission struct {
	Client    *client.Client
	Namespace string
	// Workload has one group, whose resources are what the job needs on each node.
	Workload     *pb.Workload
	TasksPerNode int
	HoldTTL      time.Duration
	// Wait waits in line for room, and waits for the server, for at most WaitTimeout unless that is zero.
	Wait        bool
	WaitTimeout time.Duration

	// Args and the streams are sbatch's.
	Args           []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Inform and Warn take a line for the user.
	Inform, Warn func(string)
}

// Submit holds a place and submits the job to it. Where sbatch fails, the error is an *exec.ExitError.
func (s *Submission) Submit(ctx context.Context) error {
	size, err := sizeOptions(s.Workload, s.TasksPerNode)
	if err != nil {
		return err
	}
	b, err := parseBatch(s.Args, os.Environ(), size, s.Stdin, func(word string) bool { return takesValue(ctx, word) })
	if err != nil {
		return err
	}
	for _, warning := range b.warnings {
		s.Warn(warning)
	}
	c, err := readController(ctx)
	if err != nil {
		return err
	}
	uid, name := strconv.Itoa(os.Getuid()), shortened(c.cluster+"-"+randomWord())
	hold, err := s.reserve(ctx, b, &pb.ReserveRequest{
		Namespace: s.Namespace, Name: name, Workload: withSlurmRules(s.Workload, name), Ttl: durationpb.New(s.HoldTTL), Source: Source,
		Labels: map[string]string{LabelCluster: c.cluster, LabelUID: uid}, Annotations: map[string]string{annotationTTL: s.HoldTTL.String()},
	})
	if err != nil {
		return err
	}
	for _, warning := range hold.GetWarnings() {
		s.Warn(warning)
	}
	nodes := strings.Join(nodesOf(hold), ",")
	s.Inform(fmt.Sprintf("Reserved %s on %s", keyOf(hold), nodes))

	// These come first, since sbatch passes whatever follows the script's name to the script.
	ours := []string{"--nodelist=" + nodes, "--comment=" + holdComment{Key: keyOf(hold), words: b.values["comment"]}.String()}
	cmd := exec.CommandContext(ctx, "sbatch", slices.Concat(size, ours, b.args)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = b.stdin, s.Stdout, s.Stderr
	err = cmd.Run()
	s.releaseIfUnused(ctx, hold, uid)
	return cmp.Or(ctx.Err(), err)
}

// releaseIfUnused asks the queue, since sbatch's status does not say whether there
// is a job: --test-only succeeds without one, and --wait fails with one.
func (s *Submission) releaseIfUnused(ctx context.Context, hold *pb.Reservation, uid string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	jobs, err := queue(ctx, "--user="+uid)
	if err == nil && !slices.ContainsFunc(jobs, func(j job) bool {
		t, _ := j.holdComment()
		return t.Key == keyOf(hold)
	}) {
		err = release(ctx, s.Client, hold)
	}
	if err != nil {
		s.Warn(fmt.Sprintf("if no job was submitted, the hold stays for %s: %v", s.HoldTTL, err))
	}
}

func (s *Submission) reserve(ctx context.Context, b batch, request *pb.ReserveRequest) (hold *pb.Reservation, err error) {
	request.Wait = s.Wait
	deadline := client.Deadline(s.WaitTimeout)
	inform := func(text string) { s.Inform("Waiting: " + text) }
	err = client.Await(ctx, s.WaitTimeout, func(err error) { inform(status.Convert(err).Message()) }, func() (again bool, err error) {
		request.Nodes, err = candidates(ctx, b)
		if err == nil {
			hold, err = s.Client.Reserve(ctx, request)
		}
		if err == nil && hold.GetWaiting() != nil {
			hold, err = s.Client.WaitInLine(ctx, hold, deadline, inform)
			if err == nil {
				err = s.checkStillUsable(ctx, b, hold)
			}
		}
		return s.Wait && (client.Unanswered(err) || errors.Is(err, errNodeLost) || client.ErrorReason(err) == pb.ErrorReason_HOLD_EXPIRED), err
	})
	return hold, err
}

var errNodeLost = errors.New("a node that was granted is no longer up in Slurm")

// checkStillUsable gives a hold back if Slurm has lost one of its nodes while it waited.
func (s *Submission) checkStillUsable(ctx context.Context, b batch, hold *pb.Reservation) error {
	usable, err := candidates(ctx, b)
	if err == nil && slices.ContainsFunc(nodesOf(hold), func(node string) bool { return !slices.Contains(usable, node) }) {
		err = errNodeLost
	}
	if err != nil {
		return cmp.Or(release(context.WithoutCancel(ctx), s.Client, hold), err)
	}
	return nil
}

func candidates(ctx context.Context, b batch) ([]string, error) {
	nodes, errNodes := usableNodes(ctx, b.values["partition"])
	excluded, errExcluded := expandHosts(b.values["exclude"])
	if err := cmp.Or(errNodes, errExcluded); err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(name string) bool { return slices.Contains(excluded, name) })
	switch {
	case len(nodes) > 0:
		return nodes, nil
	case b.values["partition"] == "":
		return nil, errors.New("sinfo shows no node that is up, and not excluded, in a default partition")
	default:
		return nil, fmt.Errorf("sinfo shows no node that is up, and not excluded, in the partition %q", b.values["partition"])
	}
}
