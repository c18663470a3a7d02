package ledger

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/store"
)

// Findings is what Verify made of a store.
type Findings struct {
	Status
	// Changes counts the kept changes that were read.
	Changes int
	// Problems are broken invariants. A server can still load the store.
	Problems []string
}

// Verify loads a store as a server would, and fails where that would. Then it
// reads all history and checks the invariants. It writes nothing, and nothing
// else may meanwhile.
func Verify(ctx context.Context, s store.Store) (Findings, error) {
	loaded, j, err := load(ctx, &draft{Store: s}, Options{}.withDefaults())
	if err != nil {
		return Findings{}, err
	}
	v := &verifier{decoder: newDecoder(s), journal: j, saved: map[string][]byte{}, logged: map[string][]byte{}, revisions: map[int64]int{}}
	v.Status = loaded.status()
	v.Compacted = oldestKept(j.logs()...)
	if err := v.checkHistory(ctx); err != nil {
		return Findings{}, err
	}
	for _, n := range loaded.fleet.Snapshot().Nodes {
		v.checkOwners(n.Name, n.Members)
	}
	for _, node := range slices.Sorted(maps.Keys(loaded.orphans)) {
		v.checkOwners(node, loaded.orphans[node])
	}
	return v.Findings, nil
}

type verifier struct {
	Findings
	*decoder
	journal *journal
	// saved is the last checkpoint, and logged what the changes up to it lead to.
	saved, logged map[string][]byte
	// revisions counts the changes of each revision.
	revisions map[int64]int
}

func (v *verifier) problem(format string, args ...any) {
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
}

func (v *verifier) checkHistory(ctx context.Context) error {
	if err := v.store.Scan(ctx, store.Range{Table: tableCurrent}, func(r store.Record) error {
		v.saved[string(r.Key)] = bytes.Clone(r.Value)
		return nil
	}); err != nil {
		return err
	}
	for _, g := range v.journal.logs() {
		for _, in := range append(slices.Clone(g.segments), &g.tail) {
			if err := v.checkSegment(ctx, g, in); err != nil {
				return err
			}
		}
	}
	for revision := v.Compacted + 1; revision <= v.Revision; revision++ {
		if n := v.revisions[revision]; n != 1 {
			v.problem("revision %d has %d changes", revision, n)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(v.logged)) {
		if !bytes.Equal(v.logged[key], v.saved[key]) {
			v.problem("the current record %q of %s is not what its last change left", key[1:], kindOf([]byte(key)))
		}
	}
	return nil
}

// checkSegment reads a stretch of a log, and indexes it again.
func (v *verifier) checkSegment(ctx context.Context, g *changeLog, in *segment) error {
	if in.first == 0 {
		return nil
	}
	entries, err := readEntries(ctx, v.store, in.first-1, in.last, g)
	if err != nil {
		return err
	}
	var again changeLog
	for _, e := range entries {
		v.Changes++
		v.revisions[e.revision]++
		v.replay(e)
		c, err := v.change(ctx, e)
		if err != nil {
			v.problem("revision %d: %v", e.revision, err)
			continue
		}
		again.add(c, e.size)
	}
	slices.Sort(again.tail.entries)
	if again.bytes != in.bytes || !slices.Equal(again.tail.entries, slices.Sorted(slices.Values(in.entries))) {
		v.problem("the index of %s from revision %d to %d does not match the changes", g.table, in.first, in.last)
	}
	return ctx.Err()
}

func (v *verifier) replay(e entry) {
	key := string(e.GetKey())
	switch {
	case e.revision > v.journal.checkpoint || kindOf(e.GetKey()) == stored.Kind_KIND_UNSPECIFIED:
	case !e.GetDeleted():
		v.logged[key] = e.GetRecord()
	case v.saved[key] != nil:
		v.logged[key] = nil
	default:
		delete(v.logged, key)
	}
}

// checkOwners looks for what was given out twice. What is observed is a fact, and may clash with anything.
func (v *verifier) checkOwners(node string, members []*fleet.Member) {
	var cpus fleet.CPUSet
	devices := map[fleet.DeviceRef]int64{}
	for _, m := range members {
		if m.Origin == fleet.Observed || m.Origin == fleet.Predicted && len(m.Degraded) > 0 {
			continue
		}
		if cpus.Overlap(m.CPUs) > 0 {
			v.problem("on node %s, %s has CPUs among %s that another was granted", node, m.Owner, m.CPUs)
		}
		cpus = cpus.Union(m.CPUs)
		for _, grant := range m.Devices {
			if devices[grant.DeviceRef] += grant.Milli; devices[grant.DeviceRef] > fleet.Whole {
				v.problem("on node %s, %s has device %s, which another was granted", node, m.Owner, grant.DeviceRef)
			}
		}
	}
}
