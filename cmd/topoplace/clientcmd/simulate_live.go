package clientcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/simulate"
)

// liveFlags are those of simulate that take its input from a server.
type liveFlags struct {
	given  bool
	since  cli.PastTime
	whatIf *whatIfFlags
}

func (l *liveFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&l.given, "live", false, "use the server's fleet, and without --pods or --jobs its recorded history")
	cmd.Flags().Var(&l.since, "since", "with --live, leave out the work that ended before a `time`: 36h, 7d, 2026-11-01 or RFC 3339")
	l.whatIf = addWhatIfFlags(cmd)
}

// fleets returns the server's fleet, and that fleet as the what-if flags change it. Both are nil without --live.
func (l *liveFlags) fleets(ctx context.Context, a *cli.App) (asIs, changed *place.Snapshot, err error) {
	if !l.given {
		return nil, nil, nil
	}
	change, kubelet, errFlags := l.whatIf.read(a)
	whatIf, errWhatIf := convert.WhatIf(change, kubelet)
	c, errClient := a.Client()
	if err := cmp.Or(errFlags, errWhatIf, errClient); err != nil {
		return nil, nil, err
	}
	status, err := c.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return nil, nil, err
	}
	list, err := c.AllNodes(ctx, &pb.ListNodesRequest{Full: true})
	if err != nil {
		return nil, nil, err
	}
	if len(list.GetNodes()) == 0 {
		return nil, nil, errors.New("the server has no nodes")
	}
	asIs, err = simulate.FleetOf(list.GetNodes(), status.GetTopologyLevels())
	if err != nil || whatIf.IsZero() {
		return asIs, asIs, err
	}
	imagined, err := whatIf.Apply(ctx, asIs)
	if err != nil {
		return nil, nil, err
	}
	a.Warn(imagined.Warnings...)
	return asIs, imagined.Snapshot, nil
}

// history returns the server's quotas, and the work that it has recorded.
func (l *liveFlags) history(ctx context.Context, a *cli.App) (*simulate.WaitingScenario, error) {
	c, err := a.Client()
	if err != nil {
		return nil, err
	}
	quotas, errQuotas := c.ListQuotas(ctx, &pb.ListQuotasRequest{})
	list, errList := c.AllReservations(ctx, &pb.ListReservationsRequest{Namespace: a.GivenNamespace, IncludeWaiting: true, EndedSince: timestamppb.New(l.since.Time)})
	if err := cmp.Or(errQuotas, errList); err != nil {
		return nil, err
	}
	noteKeptSince(a, list)
	jobs, leftOut := simulate.JobsOf(list.GetReservations(), time.Now())
	if leftOut > 0 {
		a.Warn(fmt.Sprintf("left out: %s that never started, and whose duration is not known", output.Counted(leftOut, "request")))
	}
	if len(jobs) == 0 {
		return nil, errors.New("the server has recorded no work to replay; --pods or --jobs replays a file on its fleet")
	}
	s := &simulate.WaitingScenario{Jobs: jobs}
	s.Quotas, err = parseEach(quotas.GetQuotas(), simulate.QuotaOf)
	return s, err
}

// runHistory compares the recorded waits with those of a replay, and with those on the changed fleet if there is one.
func (f *simulateFlags) runHistory(ctx context.Context, a *cli.App, asIs, changed *place.Snapshot) error {
	scenario, err := f.live.history(ctx, a)
	if err != nil {
		return err
	}
	scenario.Fleet, scenario.Changed, scenario.Teams = asIs, changed, f.jobs.teams
	policies := []simulate.WaitingPolicy{{Retry: true}, {Recorded: true}, {OwnLimits: true}}
	if changed != asIs {
		policies = append(policies, simulate.WaitingPolicy{OwnLimits: true, WhatIf: true})
	}
	return f.compareWaits(ctx, a, scenario, policies)
}
