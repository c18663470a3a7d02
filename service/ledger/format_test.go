package ledger

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/ledger/internal/stored"
	"github.com/topoplace/topoplace/service/place"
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

// timeless keeps the frozen history and request ids, however old they get.
func timeless() Options {
	const century = 100 * 365 * 24 * time.Hour
	return Options{Inventory: Retention{Age: century}, Events: Retention{Age: century}, RequestMemory: century, Logger: slog.New(slog.DiscardHandler)}
}

func TestEveryFormatStillOpens(t *testing.T) {
	if *freeze {
		freezeFormat(t, frozenFolder(store.FormatVersion))
	}
	for format := 1; format <= store.FormatVersion; format++ {
		file := func(name string) *bytes.Buffer {
			return bytes.NewBuffer(must(os.ReadFile(filepath.Join(frozenFolder(format), name))))
		}
		r := &rig{t: t, ctx: t.Context(), dir: t.TempDir(), options: timeless()}
		r.ok(os.WriteFile(filepath.Join(r.dir, bolt.FileName), must(io.ReadAll(must(gzip.NewReader(file(frozenStore))))), 0o600))
		r.start()
		t.Cleanup(r.stop)
		last := r.revision()
		check := func(what string) {
			if diff := cmp.Diff(file(frozenContents).String(), r.contents(last)); diff != "" {
				t.Errorf("the %s of format %d (-written +read):\n%s", what, format, diff)
			}
			equal(t, "a remembered request", r.reserve("ended", "cpu=2", requestID("once")).State, fleet.Released)
			equal(t, "problems", r.problems(r.backup()), "")
			equal(t, "where the last GPUs are", places(r.reserve("new", "gpu=3 cpu=2 node=a1")), "0@a1")
		}
		check("store")
		r.restore(must(backup.Read(file(frozenBackup))))
		must(r.Resume(r.ctx, alice))
		check("backup")
	}
}

func TestFrozenFormatHasEveryKindOfRecord(t *testing.T) {
	image := must(backup.Read(bytes.NewReader(must(os.ReadFile(filepath.Join(frozenFolder(store.FormatVersion), frozenBackup))))))
	tables, kinds := map[store.Table]bool{}, map[stored.Kind]bool{stored.Kind_KIND_UNSPECIFIED: true}
	must(image.Load(t.Context(), func(r store.Record) error {
		if tables[r.Table] = true; r.Table == tableCurrent {
			kinds[kindOf(r.Key)] = true
		}
		return nil
	}))
	equal(t, "kinds", len(kinds), len(stored.Kind_name))
	for _, table := range []store.Table{tableCurrent, tableInventory, tableEvents, tableInventoryIndex, tableEventsIndex, tableRequests, tableProgress} {
		equal(t, "has table "+string(table), tables[table], true)
	}
}

// contents spells what was stored, and leaves out what a later release may work out otherwise.
func (r *rig) contents(upTo int64) string {
	var out strings.Builder
	line := func(words ...any) { fmt.Fprintln(&out, words...) }
	s := must(r.Snapshot(r.ctx))
	for _, n := range s.Nodes {
		line("node", n.Name, n.Kind, n.Labels, "cordoned", n.Cordoned, "stale", n.Status.Stale, "boot", n.Status.ObservedBootID, "unhealthy", n.Operator.Unhealthy)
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
	line("namespaces", s.Namespaces)
	for _, q := range must(r.ListQuotas(r.ctx)) {
		line("quota", q.Namespace, q.Hard, q.Used)
	}
	must(r.Solve(r.ctx, func(f *place.Fleet) {
		line("learned from", f.Learning().Grants, "grants, kinds", len(f.Learning().Tally), len(f.Learning().Mix))
	}))
	line("versions of a1 by the index", len(r.journal.Load().inventory.find(nodeSubject("a1"), 0, upTo)))
	line("events of gang", len(must(r.ReservationHistory(r.ctx, key("gang"), 0))))
	for _, e := range must(r.events(must(r.Status(r.ctx)).Compacted, WatchRequest{})) {
		if e.Revision <= upTo {
			line("event", e.Revision, e.Actor, spell(e))
		}
	}
	return out.String()
}

func freezeFormat(t *testing.T, folder string) {
	r := newRig(t, timeless())
	r.ok(os.Mkdir(folder, 0o755))
	r.makeEveryKindOfRecord()
	write := func(name string, content []byte) { r.ok(os.WriteFile(filepath.Join(folder, name), content, 0o644)) }
	write(frozenContents, []byte(r.contents(r.revision())))
	r.ok(r.Backup(r.ctx, func(file io.Reader) error {
		write(frozenBackup, must(io.ReadAll(file)))
		return nil
	}))
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	r.ok(errors.Join(errorOf(zip.Write(must(os.ReadFile(filepath.Join(r.dir, bolt.FileName))))), zip.Close()))
	write(frozenStore, zipped.Bytes())
}

// makeEveryKindOfRecord leaves compacted history, a checkpoint and a tail.
func (r *rig) makeEveryKindOfRecord() {
	r.report("a1", report(twoSockets, "rack=old"))
	r.reserve("forgotten", "cpu=2")
	r.release("forgotten")
	r.checkpoint()
	j := r.journal.Load()
	j.inventory.retention.Bytes, j.events.retention.Bytes = 1, 1
	r.ok(j.upkeep(r.ctx, time.Now()))
	r.restore(r.backup())
	must(r.Resume(r.ctx, alice))

	r.nodes("a1", "a2", "a3")
	gpu := fleet.DeviceRef{Resource: fleettest.GPU, ID: "gpu3"}
	r.reserve("gang", "2x cpu=4 gpu=1 within=rack app=train", func(ask *ReserveRequest) {
		ask.Nodes, ask.Labels, ask.Annotations = []string{"a2", "a3"}, fleettest.Labels("team=lab"), map[string]string{"note": "größe"}
	})
	r.reserve("share", "cpu=500m gpu=500m node=a1")
	r.reserve("hold", "cpu=2 node=a3", ttl(time.Hour))
	r.reserve("ended", "cpu=2", requestID("once"))
	r.release("ended")
	r.report("k1", kubeletReport(twoSockets, "rack=k"))
	r.reserve("pod", "cpu=2 memory=4Gi node=k1")
	must(r.Import(r.ctx, alice, chunk("prod", "ns:lab b1 b1+zones b2 web@b2")))
	must(r.SetQuota(r.ctx, alice, "default", map[string]int64{"cpu": 100_000}))
	r.ok(lastOf(r.ReportAllocations(r.ctx, alice, Observation{Node: "a3", Foreign: []fleet.ForeignUse{{DeviceRef: gpu, User: "bob", Command: "python", PID: 42}}})))
	r.checkpoint()
	r.restart()

	must(r.Observe(r.ctx, alice, ObserveRequest{Ref: ref("batch"), Workload: job("cpu=2"), Assignments: assigning("a2", "30-31"), Manager: "slurm"}))
	r.ok(lastOf(r.Resize(r.ctx, alice, ResizeRequest{Ref: ref("gang"), Counts: map[string]int{"0": 1}})))
	r.update("a2", NodeUpdate{
		SetLabels: fleettest.Labels("owner=lab"), RemoveLabels: []string{"rack"}, Cordoned: new(true), SetUnhealthy: []fleet.DeviceRef{gpu},
		SetTaints: []fleet.Taint{{Key: "drain", Value: "soon", Effect: fleet.NoExecute}},
	})
	silent := report("cpu=4 memory=8Gi", "rack=c")
	silent.Interval = time.Second
	r.report("c1", silent)
	r.eventually("c1 goes stale", func() bool { return r.node("c1").Status.Stale })
}
