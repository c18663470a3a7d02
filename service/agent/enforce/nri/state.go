package nri

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2/maybe"

	"github.com/topoplace/topoplace/service/agent/enforce"
)

// state is what outlasts a restart of the agent.
type state struct {
	Plan *enforce.Plan
	Gaps map[string]map[string]int32
}

// Follow takes a plan from the server.
func (p *Plugin) Follow(plan *enforce.Plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ledger = plan
	p.amend()
	close(p.planned)
	p.planned = make(chan struct{})
}

// amend derives the plan in force from the ledger's. The ledger forgets a running pod when that is deleted
// by force, or when the server loses its store. Such a pod keeps its place until its CPUs are granted
// to another, and a server that has lost the pins takes them back from the agent's next report.
func (p *Plugin) amend() {
	if p.ledger == nil {
		return
	}
	next := p.ledger
	for _, m := range cmp.Or(p.plan, next).Members {
		now := p.ledger.Pod(m.PodUID)
		forgotten := m.Pinned() && (now == nil || !now.Pinned()) || m.Reclaimable && now == nil
		// Until the runtime has listed its containers, any pod may still run.
		runs := m.PodUID != "" && p.containers == nil || p.hasContainers(m.PodUID)
		if !forgotten || !runs || m.CPUs.Overlap(p.ledger.Held) > 0 || next.Shared.IsSubsetOf(m.CPUs) {
			continue
		}
		kept, amended := *m, *next
		kept.CacheWays = nil // The plan has given them back to the others.
		amended.Members = append(slices.DeleteFunc(slices.Clone(next.Members), func(other *enforce.Member) bool { return other == now }), &kept)
		amended.Shared, amended.Held = next.Shared.Difference(m.CPUs), next.Held.Union(m.CPUs)
		next = &amended
	}
	p.plan = next
	maps.DeleteFunc(p.gaps, func(uid string, _ map[string]int32) bool { return next.Pod(uid) == nil })
}

func (p *Plugin) load(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	p.stateFile = filepath.Join(dir, "plan.json")
	raw, err := os.ReadFile(p.stateFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var saved state
	if err := json.Unmarshal(raw, &saved); err != nil || saved.Plan == nil || slices.Contains(saved.Plan.Members, nil) {
		// The server has all of it, so a node must not be left without its plugin for this.
		p.log.Warn("the saved plan is damaged; containers stay as they are until the server is reached", "file", p.stateFile, "error", err)
		return nil
	}
	p.ledger, p.plan, p.saved = saved.Plan, saved.Plan, raw
	maps.Copy(p.gaps, saved.Gaps)
	return nil
}

func (p *Plugin) save() error {
	p.saving.Lock()
	defer p.saving.Unlock()
	p.mu.Lock()
	raw, err := json.Marshal(state{p.plan, p.gaps})
	p.mu.Unlock()
	if err == nil && !bytes.Equal(raw, p.saved) {
		err = maybe.WriteFile(p.stateFile, raw, 0o600)
	}
	if err != nil {
		return fmt.Errorf("saving the plan: %w", err)
	}
	p.saved = raw
	return nil
}
