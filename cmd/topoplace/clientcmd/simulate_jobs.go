package clientcmd

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/simulate"
)

// jobFlags are those of simulate that make jobs wait.
type jobFlags struct {
	file         string
	rackSize     int
	limitFactors []float64
	teams        bool
}

func (j *jobFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&j.file, "jobs", "", "CSV `file` with timestamp, duration and num_gpus, whose jobs wait for room")
	flags.IntVar(&j.rackSize, "rack-size", 16, "with --jobs, the nodes in each rack")
	flags.Float64SliceVar(&j.limitFactors, "limit-factors", []float64{3, 0}, "with --jobs, time limits as `multiples` of the real duration; 0 is none")
	flags.Lookup("limit-factors").DefValue = "3,0"
	flags.BoolVar(&j.teams, "teams", false, "with --jobs, give each value of the column cluster a namespace and a fair share; with --live, list each namespace's waits")
}

func (j *jobFlags) check() error {
	for _, factor := range j.limitFactors {
		if honest := factor >= 1 && factor <= 100; !honest && factor != 0 {
			return cli.UsageErrorf("--limit-factors: %g is neither 0 nor from 1 to 100", factor)
		}
	}
	if j.rackSize < 1 {
		return cli.UsageErrorf("--rack-size must be at least 1")
	}
	return nil
}

func (f *simulateFlags) runJobs(ctx context.Context, a *cli.App, live *place.Snapshot) error {
	jobs, err := readTraceFile(a, f.jobs.file, simulate.ReadJobs)
	if err != nil {
		return err
	}
	scenario := &simulate.WaitingScenario{
		Nodes: simulate.InRacks(simulate.GenerateNodes(f.nodeCount), f.jobs.rackSize), Sockets: cmp.Or(f.sockets, 2), Jobs: jobs, Teams: f.jobs.teams,
		Fleet: live,
	}
	policies := []simulate.WaitingPolicy{{Retry: true}}
	for _, factor := range f.jobs.limitFactors {
		policies = append(policies, simulate.WaitingPolicy{LimitFactor: factor})
	}
	return f.compareWaits(ctx, a, scenario, policies)
}

func (f *simulateFlags) compareWaits(ctx context.Context, a *cli.App, scenario *simulate.WaitingScenario, policies []simulate.WaitingPolicy) (err error) {
	results, progress := make([]simulate.WaitingResult, len(policies)), output.NewProgress(a.Stderr)
	for i, policy := range policies {
		results[i], err = scenario.Run(ctx, policy, func(done float64) { progress.Show("%s: %.0f%% have arrived", policy, 100*done) })
		progress.Clear()
		if err != nil {
			return err
		}
	}
	a.PrintWaits(scenario, results)
	if f.chartFile == "" {
		return nil
	}
	return os.WriteFile(f.chartFile, []byte(simulate.WaitingChart(results)), 0o644)
}
