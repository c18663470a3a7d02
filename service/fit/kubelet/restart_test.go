package kubelet_test

import (
	"errors"
	"flag"
	"fmt"
	"reflect"
	"slices"
	"testing"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/scheduler"
	"github.com/topoplace/topoplace/store/bolt"
)

var restartEvery = flag.Int("restart-every", 12, "replay every `n`th random scenario through the ledger; each restart waits for the disk")

// TestReplayWithRestarts shows that what is stored is enough to go on
// predicting: memory groups depend on history, and cannot be worked out again.
func TestReplayWithRestarts(t *testing.T) {
	t.Parallel()
	scenarios := recordings(t, "probes")
	withMemory := slices.DeleteFunc(recordings(t, "corpus", "own", "edge"), func(s *scenario) bool {
		return *restartEvery > 1 && s.Kubelet.MemoryPolicy != "Static"
	})
	for batch := range slices.Chunk(withMemory, *restartEvery) {
		scenarios = append(scenarios, batch[0])
	}
	steps := 0
	for _, s := range scenarios {
		// Through the ledger an active reservation has started, and devices go by lowest id.
		if s.Pods == "running" && s.Kubelet.DevicePreference == "lowest-id" {
			steps += replayWithRestarts(t, s)
		}
	}
	if t.Logf("%d steps agree, with a restart after each", steps); steps == 0 {
		t.Error("nothing was replayed")
	}
}

func replayWithRestarts(t *testing.T, s *scenario) (steps int) {
	dir := t.TempDir()
	once := func(use func(*api.Backend) error) error {
		store := must(bolt.Open(dir))
		l := must(api.OpenBackend(t.Context(), store, api.BackendOptions{}))
		return errors.Join(use(l), l.Close(), store.Close())
	}
	if err := once(func(l *api.Backend) error {
		_, _, err := l.ReportNode(t.Context(), ledger.Caller{}, "node", s.report())
		return err
	}); err != nil {
		t.Fatalf("%s: %v", s.Name, err)
	}
	live := map[string]bool{}
	for i, step := range s.Steps[:s.followable()] {
		if err := once(func(l *api.Backend) (err error) {
			if step.Add != nil {
				live[step.Add.Name] = step.Expect.Admitted
				return reserve(t, l, step.Add, &step.Expect)
			}
			if live[step.Delete] {
				_, err = l.Release(t.Context(), ledger.Caller{}, ledger.Ref{Key: keyOf(step.Delete)})
			}
			return err
		}); err != nil {
			t.Errorf("%s: step %d: %v", s.Name, i, err)
			break
		}
		steps++
	}
	return steps
}

func reserve(t *testing.T, l *api.Backend, p *pod, want *outcome) error {
	r, _, err := l.Reserve(t.Context(), ledger.Caller{}, scheduler.ReserveRequest{Key: keyOf(p.Name), Workload: p.workload()})
	if noFit, ok := errors.AsType[*place.NoFit](err); ok {
		return want.verdictError(noFit.Nearest.Refusal)
	} else if err != nil {
		return fmt.Errorf("reserving: %w", err)
	}
	return errors.Join(want.verdictError(nil), want.placeError(r.Members[0].Containers))
}

func keyOf(name string) fleet.Key { return fleet.Key{Namespace: "default", Name: name} }

// followable counts the steps up to the first rejected pod that changes the
// memory groups. A refusal is not recorded, so only an agent can see that happen.
func (s *scenario) followable() int {
	n := emptyNode(s.report())
	for i, step := range s.Steps {
		if step.Add == nil {
			n = remove(n, step.Delete)
			continue
		}
		next := must(s.add(n, step.Add, &step.Expect))
		if !step.Expect.Admitted && !reflect.DeepEqual(n.MemoryGroups, next.MemoryGroups) {
			return i + 1
		}
		n = next
	}
	return len(s.Steps)
}
