package clientcmd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// Drain returns the command "topoplace drain".
func Drain(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain NODE...",
		Short: "Keep new work off nodes, and ask the work on them to leave",
		Long: `drain says who is on some nodes and where each could go, asks that work to leave,
and follows it until the nodes are empty. Stopping and moving work is its owner's job.

With --at it returns at once. In the day before that time the nodes take only work
whose time limit ends by then. 'topoplace uncordon' ends a drain; interrupting
this command does not, and running it again follows the same drain.

With --dry-run the exit status is 3 if some work would find no other place.`,
		Example: `  topoplace drain -l rack=r4 --dry-run
  topoplace drain -l rack=r4 --reason "new PDU"
  topoplace drain gpu-7 --reason firmware --at "2027-01-09 06:00"
  topoplace drain gpu-7 --at 2h`,
		ValidArgsFunction: a.CompleteNodes,
	}
	format, flags := cli.AddOutputFlag(cmd), cmd.Flags()
	selector := flags.StringP("selector", "l", "", "in place of names, the nodes that match this label `selector`")
	reason := flags.String("reason", "", "why, as a `text` that 'get nodes' shows")
	at := flags.String("at", "", "start at this `time`: \"2027-01-09 06:00\" in your zone, RFC 3339, or a delay such as 2h")
	dryRun := flags.Bool("dry-run", false, "only say who is there, and where each could go")
	noBlock := flags.Bool("no-block", false, "return once the work has been asked to leave")
	timeout := flags.Duration("timeout", 0, "stop following after this long, with exit status 1; the drain goes on")
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		names, rest := cutNodeNames(args, *selector != "")
		if len(rest) > 0 {
			return cli.UsageErrorf("%q is not a node's name", rest[0])
		}
		start, err := parseStart(*at, time.Now())
		if err != nil {
			return err
		}
		names, err = chosenNodes(ctx, a, c, names, *selector)
		if err != nil {
			return err
		}
		if len(names) == 0 {
			return &cli.ExitError{Status: cli.ExitFailure} // A script must not take a misspelt selector for an empty rack.
		}
		names = slices.Compact(slices.Sorted(slices.Values(names)))
		plan, err := c.PlanDrain(ctx, &pb.PlanDrainRequest{Nodes: names, StartTime: start})
		if err != nil {
			return err
		}
		if !*dryRun {
			if _, err := c.DrainNode(ctx, &pb.DrainNodeRequest{Name: names[0], OtherNodes: names[1:], Reason: *reason, StartTime: start}); err != nil {
				return err
			}
		}
		a.Warn(plan.GetWarnings()...)
		if err := a.Print(*format, plan, func() { a.PrintDrainPlan(plan, names, start, *dryRun) }); err != nil {
			return err
		}
		switch {
		case *dryRun && slices.ContainsFunc(plan.GetRelocations(), func(r *pb.Relocation) bool { return r.GetNoFit() != nil }):
			return &cli.ExitError{Status: cli.ExitNoFit}
		case *dryRun || *noBlock || start != nil:
			return nil
		}
		return followDrain(ctx, a, c, names, plan, *timeout)
	})
	return cmd
}

// parseStart reads --at, and returns nil for none. A time that has passed is more likely a slip than a wish to drain now.
func parseStart(text string, now time.Time) (*timestamppb.Timestamp, error) {
	if text == "" {
		return nil, nil
	}
	delay, err := time.ParseDuration(text)
	start := now.Add(delay)
	for _, layout := range []string{time.RFC3339, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if err != nil {
			start, err = time.ParseInLocation(layout, text, now.Location())
		}
	}
	switch {
	case err != nil:
		return nil, cli.UsageErrorf(`--at: %q is not a time such as "2027-01-09 06:00" or 2027-01-09T06:00:00Z, or a delay such as 2h`, text)
	case !start.After(now):
		return nil, cli.UsageErrorf("--at: %s has passed; leave --at out to drain now", start.Format(time.RFC3339))
	}
	return timestamppb.New(start), nil
}

var errEmpty = errors.New("the nodes are empty")

// A drainFollower reports the work that leaves some nodes.
type drainFollower struct {
	*cli.App
	// nodes is sorted.
	nodes []string
	// staying has the names of the reservations that are still there, by uid.
	staying map[string]string
	gone    int
}

// followDrain watches from the plan's revision, and so also learns of work that came between the plan and the drain.
func followDrain(ctx context.Context, a *cli.App, c *client.Client, nodes []string, plan *pb.PlanDrainResponse, timeout time.Duration) error {
	f := &drainFollower{App: a, nodes: nodes, staying: map[string]string{}}
	for _, r := range plan.GetRelocations() {
		if ref := r.GetReservation(); !r.GetPinned() {
			f.staying[ref.GetUid()] = ref.GetNamespace() + "/" + ref.GetName()
		}
	}
	drained, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return err
	}
	following, cancel := context.WithCancel(ctx)
	defer cancel()
	if timeout > 0 {
		defer time.AfterFunc(timeout, cancel).Stop()
	}
	if len(f.staying) > 0 {
		a.Notef("\nWaiting for %s to leave.", output.Counted(len(f.staying), "reservation"))
	}
	err = c.Follow(following, &pb.WatchRequest{FromRevision: new(plan.GetRevision())}, func(e *pb.Event) error {
		if n := e.GetNode(); n != nil && f.has(n.GetName()) && n.GetDrain().GetState() != "started" && e.GetRevision() > drained.GetRevision() {
			return fmt.Errorf("the drain of node %s was ended or put off", output.Printable(n.GetName()))
		}
		if r := e.GetReservation(); r != nil {
			f.note(r)
		}
		if len(f.staying) == 0 && e.GetRevision() >= drained.GetRevision() {
			return errEmpty
		}
		return nil
	}, func(error) {})
	switch {
	case errors.Is(err, errEmpty):
		a.Notef("%s drained. 'topoplace uncordon' lets work back.", output.Counted(len(nodes), "node"))
		return nil
	case following.Err() != nil:
		a.Notef("The drain goes on. Still there: %s", output.Printable(strings.Join(slices.Sorted(maps.Values(f.staying)), ", ")))
		if ctx.Err() == nil {
			return &cli.ExitError{Status: cli.ExitFailure}
		}
	}
	return err
}

func (f *drainFollower) has(node string) bool {
	_, found := slices.BinarySearch(f.nodes, node)
	return found
}

func (f *drainFollower) note(r *pb.Reservation) {
	name, known := f.staying[r.GetUid()]
	switch there := r.GetEndTime() == nil && slices.ContainsFunc(r.GetMembers(), func(m *pb.Member) bool { return f.has(m.GetNode()) }); {
	case there && r.GetEviction() != nil:
		f.staying[r.GetUid()] = r.GetNamespace() + "/" + r.GetName()
	case !there && known:
		delete(f.staying, r.GetUid())
		f.gone++
		f.Notef("[%d/%d] %s", f.gone, f.gone+len(f.staying), output.Printable(name+" "+output.Whereabouts(r)))
	}
}
