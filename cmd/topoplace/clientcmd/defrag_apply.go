package clientcmd

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
)

// applyFlags are those of defrag that carry a plan out.
type applyFlags struct {
	cmd            *cobra.Command
	apply, noBlock bool
	waiter         string
	parallel       int32
	timeout, keep  time.Duration
}

// addApplyFlags also adds the commands that look after applied plans.
func addApplyFlags(a *cli.App, cmd *cobra.Command) *applyFlags {
	f, flags := &applyFlags{cmd: cmd}, cmd.Flags()
	flags.BoolVar(&f.apply, "apply", false, "hold each destination, ask the work to move, and keep the room that this opens")
	flags.StringVar(&f.waiter, "for", "", "in place of a workload, the `name` of a request that waits in line")
	flags.Int32Var(&f.parallel, "parallel", 4, "with --apply, the most members that are asked to move at a time")
	flags.DurationVar(&f.timeout, "move-timeout", 10*time.Minute, "with --apply, how long an owner has to move before the plan gives up")
	flags.DurationVar(&f.keep, "keep", 10*time.Minute, "with --apply, how long the room is kept once it is open")
	flags.BoolVar(&f.noBlock, "no-block", false, "with --apply, return once the plan has been applied")
	cmd.AddCommand(newListPlans(a), newCancelPlan(a))
	return f
}

// check refuses flags that would be ignored.
func (f *applyFlags) check() error {
	for _, name := range []string{"parallel", "move-timeout", "keep", "no-block"} {
		if f.cmd.Flags().Changed(name) && !f.apply {
			return cli.UsageErrorf("--%s needs --apply", name)
		}
	}
	for _, name := range []string{"add", "without", "kubelet-config"} {
		if f.cmd.Flags().Changed(name) && f.given() {
			return cli.UsageErrorf("--%s imagines another fleet, so it cannot go with --apply or --for", name)
		}
	}
	if f.parallel < 1 || f.timeout <= 0 || f.keep <= 0 {
		return cli.UsageErrorf("--parallel, --move-timeout and --keep must be more than zero")
	}
	return nil
}

func (f *applyFlags) given() bool { return f.apply || f.waiter != "" }

func (f *applyFlags) run(ctx context.Context, a *cli.App, c *client.Client, workload *workloadFlags, goal *pb.PlanRepackRequest, format output.Format) error {
	request := &pb.ApplyRepackRequest{
		Slots: goal.GetSlots(), MaxMoves: goal.GetMaxMoves(), Parallel: f.parallel, ValidateOnly: !f.apply,
		MoveTimeout: convert.DurationProto(f.timeout), Keep: convert.DurationProto(f.keep),
	}
	switch {
	case f.waiter == "":
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		request.Workload, request.Namespace = in.Workload, in.Namespace
	case workload.given():
		return cli.UsageErrorf("--for takes the waiter's workload, so describe no other")
	default:
		request.Namespace, request.Waiter = cutNamespace(f.waiter, a.Namespace())
	}
	answer, err := c.ApplyRepack(ctx, request)
	if err != nil {
		return err
	}
	applied := answer.GetRepack()
	if err := a.Print(format, answer, func() {
		if applied == nil {
			a.PrintRepackPlan(answer.GetPlan(), goal.GetSlots())
		} else {
			a.PrintRepack(applied)
		}
	}); err != nil {
		return err
	}
	switch {
	case applied == nil && !answer.GetPlan().GetComplete():
		return &cli.ExitError{Status: cli.ExitNoFit}
	case applied == nil || f.noBlock:
		return nil
	}
	return followRepack(ctx, a, c, applied)
}

// followRepack reports each step until the moves are over. It outlasts restarts of the server.
func followRepack(ctx context.Context, a *cli.App, c *client.Client, plan *pb.Repack) error {
	const period = 250 * time.Millisecond
	a.Notef("")
	for plan.GetState() == "moving" {
		select {
		case <-time.After(period):
		case <-ctx.Done():
			a.Notef("The plan goes on. 'topoplace defrag cancel %s' stops it.", plan.GetName())
			return ctx.Err()
		}
		list, err := c.ListRepacks(ctx, &pb.ListRepacksRequest{Name: plan.GetName()})
		if client.Unanswered(err) || ctx.Err() != nil {
			continue
		}
		if err != nil {
			return err
		}
		for i, step := range list.GetRepacks()[0].GetSteps() {
			if step.GetState() != plan.GetSteps()[i].GetState() {
				a.Notef("[%d/%d] %s", i+1, len(plan.GetSteps()), output.Printable(output.StepText(step)))
			}
		}
		plan = list.GetRepacks()[0]
	}
	a.Notef("%s", output.RepackText(plan))
	if plan.GetState() == "failed" || plan.GetState() == "cancelled" {
		return &cli.ExitError{Status: cli.ExitFailure}
	}
	return nil
}

func newListPlans(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{Use: "list [PLAN]", Short: "List the plans that were applied, or the moves of one", Args: cobra.MaximumNArgs(1)}
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		list, err := c.ListRepacks(ctx, &pb.ListRepacksRequest{Name: append(args, "")[0]})
		if err != nil {
			return err
		}
		return a.Print(*format, list, func() {
			switch {
			case len(list.GetRepacks()) == 0:
				a.Notef("No plan has been applied.")
			case len(args) == 0:
				output.RepackTable(list.GetRepacks()).Write(a.Stdout)
			default:
				a.PrintRepack(list.GetRepacks()[0])
			}
		})
	})
	return cmd
}

func newCancelPlan(a *cli.App) *cobra.Command {
	cmd := &cobra.Command{Use: "cancel PLAN", Short: "Stop a plan that was applied; what has moved stays where it is", Args: cobra.ExactArgs(1)}
	format := cli.AddOutputFlag(cmd)
	cmd.RunE = a.Online(func(ctx context.Context, c *client.Client, args []string) error {
		plan, err := c.CancelRepack(ctx, &pb.CancelRepackRequest{Name: args[0]})
		if err != nil {
			return err
		}
		return a.Print(*format, plan, func() { a.Printf("%s\n", output.RepackText(plan)) })
	})
	return cmd
}
