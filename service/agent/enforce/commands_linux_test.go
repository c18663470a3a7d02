package enforce

import (
	"errors"
	"os/exec"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/agent/enforce/job"
	"github.com/topoplace/topoplace/service/fleet"
)

func TestAMoveThatFailedIsReportedAndTriedAgain(t *testing.T) {
	mark, process := job.NewMark(), exec.CommandContext(t.Context(), "sleep", "600")
	if err := errors.Join(mark.Adopt(job.Shared), process.Start(), job.NewMark().Adopt(job.Wrapper)); err != nil {
		t.Skipf("cannot start a marked process: %v", err)
	}
	t.Cleanup(func() { _ = process.Wait() })
	// No machine that runs this has that CPU.
	plan, c := &Plan{Shared: fleet.NewCPUSet(fleet.MaxCPUID), Members: []*Member{{Mark: mark}}}, Commands{Own: mark}
	for round := range 2 {
		if _, err := c.apply(plan); err == nil {
			t.Fatalf("round %d reports no failure", round)
		}
	}
	old := attempt{plan.Shared, time.Now().Add(-2 * rescanInterval), errors.New("an old failure")}
	c.moves[mark] = old
	if _, err := c.apply(plan); err == nil || errors.Is(err, old.err) {
		t.Errorf("got %v, want the failure of a new try", err)
	}
}
