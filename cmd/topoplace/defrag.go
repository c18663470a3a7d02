package main

import (
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func init() { register(newDefragCommand) }

func newDefragCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "defrag",
		Short: "List the moves that would open slots for a workload",
		Long: `defrag gives a short ordered list of moves after which a workload has the slots
asked for. Each move is valid after the ones before it and keeps the moved
workload's rules. Unmovable workloads and holds stay where they are.

It changes nothing. The exit status is 3 if the plan falls short.`,
		Example: `  topoplace defrag --gpu 4 --slots 3
  topoplace defrag --gpu 4 --cpu 32 --alignment single-numa-node
  topoplace defrag -f job.yaml`,
		Args: cobra.NoArgs,
	}
	workload := addWorkloadFlags(cmd)
	request := &pb.PlanRepackRequest{}
	cmd.Flags().Int32Var(&request.Slots, "slots", 1, "how many slots there should be afterwards")
	cmd.Flags().Int32Var(&request.MaxMoves, "max-moves", 0, "the most moves (default 20)")
	format := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if request.Slots < 1 {
			return usageErrorf("--slots must be at least 1")
		}
		in, err := workload.read(a)
		if err != nil {
			return err
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		request.Workload, request.Namespace = in.Workload, in.Namespace
		plan, err := c.PlanRepack(cmd.Context(), request)
		if err != nil {
			return err
		}
		if err := a.print(*format, plan, func() { a.printRepackPlan(plan, request.Slots) }); err != nil || plan.GetComplete() {
			return err
		}
		return &exitError{status: exitNoFit}
	}
	return cmd
}

func (a *app) printRepackPlan(plan *pb.PlanRepackResponse, wanted int32) {
	switch {
	case len(plan.Moves) > 0:
		t := newTable("STEP", "RESERVATION", "MEMBER", "FROM", "TO")
		for i, move := range plan.Moves {
			t.row(strconv.Itoa(i+1), move.Reservation.GetNamespace()+"/"+move.Reservation.GetName(),
				memberName(move.From), movePlace(move.From), movePlace(move.To))
		}
		t.write(a.stdout)
		a.printf("\nSlots: %d now, %d after these moves. Nothing has been changed.\n", plan.GetSlotsBefore(), plan.GetSlotsAfter())
	case plan.GetComplete():
		a.printf("No moves are needed. Slots now: %d.\n", plan.GetSlotsBefore())
	default:
		a.printf("Slots now: %d.\n", plan.GetSlotsBefore())
	}
	if !plan.GetComplete() {
		a.printf("Cannot reach %d: %s.\n", wanted, printable(plan.Message))
	}
}

// movePlace gives "gpu-7 numa 0 gpu1,gpu2".
func movePlace(m *pb.Member) string {
	place := m.GetNode()
	if len(m.GetNuma()) > 0 {
		place += " numa " + joinEach(m.GetNuma(), ",", decimal)
	}
	return strings.TrimSpace(place + " " + memberDevices(m))
}
