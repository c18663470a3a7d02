package journal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/memory"
)

// Findings is what Verify made of a store.
type Findings struct {
	Epoch Epoch
	// Revision is the newest, and Compacted the oldest that can be read at.
	Revision, Compacted int64
	// Changes counts the kept changes that were read.
	Nodes, Reservations, Changes int
	// Problems are broken invariants. A server can still load the store.
	Problems []string
}

// Verify loads a store as a server would, and fails where that would. Then it
// reads all history and checks the invariants. It writes nothing, and nothing
// else may meanwhile.
func Verify(ctx context.Context, s store.Store) (Findings, error) {
	progress, err := readProgress(ctx, s)
	if err == nil && progress.GetCheckpoint() == 0 || progress.GetFormat() < store.FormatVersion {
		// Opening a new or an older store writes to it.
		original := s
		s = memory.New()
		err = cmp.Or(err, copyStore(ctx, original, s))
	}
	if err != nil {
		return Findings{}, err
	}
	var state State
	j, err := Open(ctx, s, Options{}, &state)
	if err != nil {
		return Findings{}, err
	}
	v := &verifier{journal: j, live: map[fleet.Key]*fleet.Reservation{}, checkpointed: map[string]Record{}, revisions: map[int64]int{}}
	v.Epoch, v.Revision, v.Compacted = state.Epoch(), j.revision, OldestKept(j.Logs()...)
	for range All[*Node](&state) {
		v.Nodes++
	}
	members := map[string][]*fleet.Member{}
	for r := range All[Reservation](&state) {
		if v.live[r.Key] != nil {
			return Findings{}, damaged("reservation %s is recorded twice", r.Key)
		}
		v.live[r.Key] = r.Reservation
		for _, m := range r.Members {
			members[m.Node] = append(members[m.Node], m)
		}
	}
	v.Reservations = len(v.live)
	if err := v.checkHistory(ctx); err != nil {
		return Findings{}, err
	}
	for _, node := range slices.Sorted(maps.Keys(members)) {
		v.checkOwners(node, members[node])
	}
	return v.Findings, nil
}

type verifier struct {
	Findings
	journal *Journal
	live    map[fleet.Key]*fleet.Reservation
	// checkpointed is what the changes up to the last checkpoint lead to, by key. It is nil for a record that ended.
	checkpointed map[string]Record
	// revisions counts the changes of each revision.
	revisions map[int64]int
}

func (v *verifier) problem(format string, args ...any) {
	v.Problems = append(v.Problems, fmt.Sprintf(format, args...))
}

func (v *verifier) checkHistory(ctx context.Context) error {
	reader := v.journal.NewReader(func(_ context.Context, key fleet.Key) (*fleet.Reservation, int64, error) {
		return v.live[key], v.Revision, nil
	})
	for _, g := range v.journal.Logs() {
		for _, in := range append(slices.Clone(g.segments), g.tail.sealed()) {
			if err := v.checkSegment(ctx, reader, g, in); err != nil {
				return err
			}
		}
	}
	for revision := v.Compacted + 1; revision <= v.Revision; revision++ {
		if n := v.revisions[revision]; n != 1 {
			v.problem("revision %d has %d changes", revision, n)
		}
	}
	return v.checkCheckpoint(ctx)
}

// checkSegment decodes the changes of a segment, and indexes them again.
func (v *verifier) checkSegment(ctx context.Context, reader *Reader, g *Log, in *segment) error {
	var again segment
	for e, err := range merge(ctx, v.journal.store, in.first-1, in.last, loadPageBytes, g.table) {
		if err != nil {
			return err
		}
		v.Changes++
		v.revisions[e.Revision]++
		again.add(e)
		c, err := reader.Decode(ctx, e)
		switch {
		case err != nil:
			v.problem("revision %d: %v", e.Revision, err)
		case c.Record == nil || e.Revision > v.journal.checkpoint:
		case c.Deleted:
			v.checkpointed[c.Record.key()] = nil
		default:
			v.checkpointed[c.Record.key()] = c.Record
		}
	}
	if again.bytes != in.bytes || !slices.Equal(again.sealed().entries, in.entries) {
		v.problem("the index of %s from revision %d to %d does not match the changes", g.table, in.first, in.last)
	}
	return nil
}

func (v *verifier) checkCheckpoint(ctx context.Context) error {
	decoder := newDecoder(v.journal.store)
	var wrong []string
	for r, err := range scan(ctx, v.journal.store, store.Range{Table: tableCurrent}, loadPageBytes) {
		if err != nil {
			return err
		}
		if want, logged := v.checkpointed[string(r.Key)]; logged && !hasTombstone(v.journal.tombstones.waiting, r.Key) {
			saved, err := decoder.record(ctx, r.Key, r.Value)
			if err != nil || want == nil || !Equal(saved, want) {
				wrong = append(wrong, string(r.Key))
			}
			delete(v.checkpointed, string(r.Key))
		}
	}
	for key, missing := range v.checkpointed {
		if missing != nil {
			wrong = append(wrong, key)
		}
	}
	for _, key := range slices.Sorted(slices.Values(wrong)) {
		v.problem("the current record %q of %s is not what its last change left", key[1:], kindOf([]byte(key)))
	}
	return nil
}

// checkOwners looks for what was given out twice. What is observed is a fact, and may clash with anything.
func (v *verifier) checkOwners(node string, members []*fleet.Member) {
	var cpus fleet.CPUSet
	devices := map[fleet.DeviceRef]int64{}
	for _, m := range slices.SortedFunc(slices.Values(members), fleet.CompareMembers) {
		if m.Origin == fleet.Observed || m.Origin == fleet.Predicted && len(m.Degraded) > 0 {
			continue
		}
		if cpus.Overlap(m.CPUs) > 0 {
			v.problem("on node %s, %s has CPUs among %s that another was granted", node, m.Owner, m.CPUs)
		}
		cpus = cpus.Union(m.CPUs)
		for _, grant := range m.Devices {
			devices[grant.DeviceRef] += grant.Milli
			if devices[grant.DeviceRef] > fleet.Whole {
				v.problem("on node %s, %s has device %s, which another was granted", node, m.Owner, grant.DeviceRef)
			}
		}
	}
}
