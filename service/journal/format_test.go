package journal_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/history"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/journal/internal/stored"
	"github.com/topoplace/topoplace/service/ledger"
	. "github.com/topoplace/topoplace/service/ledger/ledgertest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/backup"
	"github.com/topoplace/topoplace/store/bolt"
)

var freeze = flag.Bool("freeze", false, "write testdata for this release's store format, if it has none yet")

// The files of a frozen format. Every later release must open them, so they are never written again.
const (
	frozenStore    = bolt.FileName + ".gz"
	frozenBackup   = "topoplace.backup"
	frozenContents = "contents.txt"
)

func frozenFolder(format int) string { return filepath.Join("testdata", fmt.Sprint("format", format)) }

func frozenFile(format int, name string) *bytes.Buffer {
	return bytes.NewBuffer(Must(os.ReadFile(filepath.Join(frozenFolder(format), name))))
}

// thaw returns a folder with a copy of a frozen store.
func thaw(t *testing.T, format int) string {
	dir := t.TempDir()
	content := Must(io.ReadAll(Must(gzip.NewReader(frozenFile(format, frozenStore)))))
	Must(0, os.WriteFile(filepath.Join(dir, bolt.FileName), content, 0o600))
	return dir
}

// timeless keeps the frozen history and request ids, however old they get.
func timeless() api.BackendOptions {
	const century = 100 * 365 * 24 * time.Hour
	forever := journal.Retention{Age: century}
	return api.BackendOptions{Ledger: ledger.Options{Options: journal.Options{Inventory: forever, Events: forever}, RequestMemory: century}}
}

func checkFrozen(r *Rig, format int, what string, upTo int64) {
	r.T.Helper()
	if diff := gocmp.Diff(frozenFile(format, frozenContents).String(), contents(r, upTo)); diff != "" {
		r.T.Errorf("the %s of format %d (-written +read):\n%s", what, format, diff)
	}
	Equal(r.T, "a remembered request", strings.Fields(Must(r.Call("reserve ended | cpu=2 | id=once")))[0], "released")
	r.Run(`reserve ended | cpu=4 | id=once => NAME_TAKEN
		show c1 stale => true
		verify =>
		reserve new | gpu=3 cpu=2 node=a1 => active 0@a1`)
	for reservation := range Must(r.Snapshot(r.Ctx)).Reservations() {
		for _, m := range reservation.Members {
			for _, reason := range slices.Concat(m.Degraded, m.Caveats) {
				Equal(r.T, reason.Text(nil)+" has no code", reason.Code == fleet.ReasonUnclassified, false)
			}
		}
	}
}

func TestEveryFormatStillOpens(t *testing.T) {
	if *freeze {
		freezeFormat(t, frozenFolder(store.FormatVersion))
	}
	for format := 1; format <= store.FormatVersion; format++ {
		r := NewIn(t, thaw(t, format), timeless())
		last := r.Revision()
		checkFrozen(r, format, "store", last)
		image := Must(backup.Read(frozenFile(format, frozenBackup)))
		Equal(t, "problems in the backup", r.Problems(image), "")
		r.Restore(image)
		r.Run("resume")
		checkFrozen(r, format, "backup", last)
	}
}

// The migration is stopped at each of its batches in turn, once before and once after the batch reaches the disk.
func TestAKilledMigrationLosesNothing(t *testing.T) {
	t.Parallel()
	for kill, killed := 0, true; killed; kill++ {
		dir, batches := thaw(t, 1), 0
		disk := &TappedStore{Store: Must(bolt.Open(dir))}
		disk.SetTap(func(_ store.Batch, apply func() error) error {
			batches++
			switch {
			case batches <= kill/2:
				return apply()
			case kill%2 == 1:
				return errors.Join(apply(), errors.New("killed"))
			}
			return errors.New("killed")
		})
		_, err := journal.Open(t.Context(), disk, journal.Options{}, &journal.State{})
		Must(0, disk.Close())
		killed = err != nil
		Equal(t, "it ended before it was killed four times", !killed && kill < 4, false)
		r := NewIn(t, dir, timeless())
		checkFrozen(r, 1, fmt.Sprint("store after kill ", kill), r.Revision())
	}
}

func TestAStandbyWaitsForTheMigration(t *testing.T) {
	dir := thaw(t, 1)
	disk, standby := Must(bolt.Open(dir)), &journal.State{}
	Must(0, errors.Join(standby.Follow(t.Context(), disk), disk.Close()))
	Equal(t, "the standby's revision", standby.Revision(), 0)
	options := timeless()
	options.Ledger.Standby = standby
	r := NewIn(t, dir, options)
	checkFrozen(r, 1, "store", r.Revision())
}

func TestFrozenFormatHasEveryKindOfRecord(t *testing.T) {
	tables, kinds := map[store.Table]bool{}, map[byte]bool{0: true}
	Must(Must(backup.Read(frozenFile(store.FormatVersion, frozenBackup))).Load(t.Context(), func(r store.Record) error {
		tables[r.Table] = true
		if r.Table == "current" {
			kinds[r.Key[0]] = true
		}
		return nil
	}))
	Equal(t, "kinds", len(kinds), len(stored.Kind_name))
	Equal(t, "tables", fmt.Sprint(slices.Sorted(maps.Keys(tables))), "[current events eventsindex inventory inventoryindex progress requests tombstones]")
}

// contents spells what was stored, and leaves out what a later release may work out otherwise.
func contents(r *Rig, upTo int64) string {
	var out strings.Builder
	line := func(words ...any) { fmt.Fprintln(&out, words...) }
	s := Must(r.Snapshot(r.Ctx))
	for _, n := range s.Nodes {
		line("node", n.Name, n.Kind, n.Labels, "cordoned", n.Cordoned, "stale", n.Status.Stale, "boot", n.Status.ObservedBootID, "unhealthy", n.Operator.Unhealthy)
		if d := n.Operator.Drain; d != nil {
			line("  drain", d.Phase, d.Start.UnixNano())
		}
		for _, taint := range n.Taints {
			line("  taint", taint.Key, taint.Value, taint.Effect)
		}
		if n.Report != nil {
			line("  machine", n.Machine.Online, "devices", len(n.Machine.Devices))
		}
		if c := n.Cluster; c != nil {
			line("  cluster", c.Manager, c.Allocatable, c.MaxPods, "zones", c.Zones != nil)
		}
		for _, use := range n.Status.Foreign {
			line("  foreign", use.DeviceRef, use.User, use.Command, use.PID)
		}
		for _, g := range n.MemoryGroups {
			line("  memory group", g.NUMA, g.Group, g.Assignments, g.Used)
		}
	}
	for x := range s.Reservations() {
		line("reservation", x.Key, x.UID, x.State, x.Revision, x.Created.UnixNano(), x.Creator, x.TTL, x.Manager, x.Labels, x.Annotations)
		if x.TimeLimit > 0 {
			line("  limit", x.TimeLimit, "from", x.Started.UnixNano(), "by a user", x.ByUser)
		}
		if e := x.Eviction; e != nil {
			line("  eviction", e.Reason, e.For, e.Since.UnixNano())
		}
		for _, m := range x.Members {
			line("  member", m.Group, m.Index, m.Node, m.Origin, m.Certainty, m.Reached, "cpus", m.CPUs, "numa", m.NUMA, "degraded", len(m.Degraded))
			for _, d := range m.Devices {
				line("    device", d.DeviceRef, d.Milli)
			}
			for _, b := range m.Booked {
				line("    booked", b.NUMA, b.Resources)
			}
		}
	}
	for x := range s.Waiters() {
		line("waiter", x.Key, x.UID, x.Revision, x.Created.UnixNano(), x.TimeLimit, x.Waiting.Preempt, x.Waiting.Nodes)
		for _, m := range x.Waiting.Earmark {
			line("  earmark", m.Node, "cpus", m.CPUs)
		}
	}
	for _, p := range s.Repacks() {
		line("plan", p.Revision, p.Creator, p.Timeout, "slots", len(p.Slots))
		for i, move := range p.Moves {
			line("  move", move.From.Owner, move.From.Node, move.To.Node, move.To.CPUs, "asked", p.Steps[i].Asked.UnixNano())
		}
	}
	line("namespaces", s.Namespaces)
	for account := range s.Accounts() {
		if account.Quota != nil {
			line("quota", account.Namespace, account.Quota.Hard, map[string]int64{"cpu": account.Held.Get("cpu")})
		}
		if len(account.Guaranteed()) > 0 {
			line("  guaranteed", account.Guaranteed())
		}
	}
	var state journal.State
	r.OK(state.Follow(r.Ctx, r.TakeBackup()))
	learned := state.Learning()
	line("learned from", learned.Grants, "grants, kinds", len(learned.Tally), len(learned.Mix))
	line("versions of a1 by the index", len(Must(r.NodeVersions(r.Ctx, "a1", history.PageRequest{})).Items))
	line("events of gang", len(Must(r.ReservationHistory(r.Ctx, Ref("gang"), history.PageRequest{})).Items))
	for _, e := range Must(r.Events(Must(r.Status(r.Ctx)).Compacted, history.WatchRequest{})) {
		if e.Revision <= upTo {
			line("event", e.Revision, e.Actor, SpellEvent(e))
		}
	}
	return out.String()
}

// freezeFormat leaves compacted history, a checkpoint and changes after it.
func freezeFormat(t *testing.T, folder string) {
	options := timeless()
	options.Ledger.Inventory.Bytes, options.Ledger.Events.Bytes = 1, 1
	r := NewWith(t, options)
	r.OK(os.Mkdir(folder, 0o755))
	r.Run("node a1 | | rack=old\nreserve forgotten | cpu=2\nrelease forgotten")
	r.Eventually("compaction", func() bool { return r.Count("events")+r.Count("inventory") == 0 })
	r.Options = timeless()
	r.Run(string(Must(os.ReadFile("testdata/every_record.txt"))))

	write := func(name string, content []byte) { r.OK(os.WriteFile(filepath.Join(folder, name), content, 0o644)) }
	write(frozenContents, []byte(contents(r, r.Revision())))
	r.OK(r.Backup(r.Ctx, func(file io.Reader) error {
		write(frozenBackup, Must(io.ReadAll(file)))
		return nil
	}))
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	r.OK(errors.Join(ErrorOf(zip.Write(Must(os.ReadFile(filepath.Join(r.Dir, bolt.FileName))))), zip.Close()))
	write(frozenStore, zipped.Bytes())
}
