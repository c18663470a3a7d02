package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/bolt"
)

const twoSockets = "2x cpu=16 threads=2 memory=64Gi gpu=2"

var alice = Caller{Name: "alice"}

// tappedStore is a real store whose appends a test can delay or fail.
type tappedStore struct {
	store.Store
	mu  sync.Mutex
	tap func(b store.Batch, apply func() error) error
}

func (s *tappedStore) Append(ctx context.Context, b store.Batch) error {
	s.mu.Lock()
	tap := s.tap
	s.mu.Unlock()
	apply := func() error { return s.Store.Append(ctx, b) }
	if tap == nil {
		return apply()
	}
	return tap(b, apply)
}

func (s *tappedStore) setTap(tap func(b store.Batch, apply func() error) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tap = tap
}

// rig is a ledger on bbolt that can be restarted.
type rig struct {
	*Ledger
	t       testing.TB
	ctx     context.Context
	dir     string
	options Options
	disk    *tappedStore
}

func newRig(t testing.TB, options Options) *rig {
	options.Logger = slog.New(slog.DiscardHandler)
	r := &rig{t: t, ctx: t.Context(), dir: t.TempDir(), options: options}
	r.start()
	t.Cleanup(r.stop)
	return r
}

func (r *rig) start() {
	r.t.Helper()
	s, err := bolt.Open(r.dir)
	r.ok(err)
	r.disk = &tappedStore{Store: s}
	r.Ledger, err = Open(r.ctx, r.disk, r.options)
	r.ok(err)
}

func (r *rig) stop() { r.ok(errors.Join(r.Close(), r.disk.Close())) }

func (r *rig) restart() {
	r.t.Helper()
	r.stop()
	r.start()
}

func (r *rig) ok(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) refused(err error, want Reason) {
	r.t.Helper()
	if ReasonOf(err) != want {
		r.t.Fatalf("got %q (%v), want %s", ReasonOf(err), err, want)
	}
}

func (r *rig) invalid(err error, field string) {
	r.t.Helper()
	if e, ok := errors.AsType[*fleet.FieldError](err); !ok || !strings.HasPrefix(e.Field, field) {
		r.t.Fatalf("got %v, want an error that names %s", err, field)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (r *rig) eventually(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("never happened: %s", what)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func key(name string) fleet.Key { return fleet.Key{Namespace: fleet.DefaultNamespace, Name: name} }
func ref(name string) Ref       { return Ref{Key: key(name)} }

// group reads words such as "4x min=2 cpu=8 gpu=1 within=rack app=web".
func group(spec string) *pb.Group {
	g := &pb.Group{Resources: map[string]string{"memory": "1Gi"}}
	for word := range strings.FieldsSeq(spec) {
		switch name, value, _ := strings.Cut(word, "="); name {
		case "min":
			g.MinCount = new(int32(must(strconv.Atoi(value))))
		case "gpu":
			g.Resources[fleettest.GPU] = value
		case "cpu", "memory":
			g.Resources[name] = value
		case "within":
			g.Within = []*pb.Within{{TopologyKey: value, Required: true}}
		case "app":
			g.Labels = map[string]string{name: value}
		case "node":
			g.NodeName = value
		default:
			g.Count = new(int32(must(strconv.Atoi(strings.TrimSuffix(word, "x")))))
		}
	}
	return g
}

// job compiles groups that are separated by ";".
func job(spec string) *fleet.Workload {
	return must(convert.Workload("", &pb.Workload{Groups: convert.Map(strings.Split(spec, ";"), group)}))
}

func report(machine, labels string) *fleet.Report {
	return &fleet.Report{Machine: fleettest.Machine(machine), Labels: fleettest.Labels(labels)}
}

func kubeletReport(machine, labels string) *fleet.Report {
	r := report(machine, labels)
	r.Kubelet = must(convert.Kubelet(&pb.KubeletSettings{
		TopologyManagerPolicy: "best-effort", CpuManagerPolicy: "static", MemoryManagerPolicy: "Static", ReservedSystemCpus: "0",
		EvictionHard:   map[string]string{"memory.available": "1Gi"},
		ReservedMemory: []*pb.MemoryReservation{{NumaNode: new(int32(0)), Limits: map[string]string{"memory": "1Gi"}}},
	}))
	return r
}

func (r *rig) report(name string, report *fleet.Report) int64 {
	r.t.Helper()
	revision, _, err := r.ReportNode(r.ctx, alice, name, report)
	r.ok(err)
	return revision
}

func (r *rig) nodes(names ...string) {
	r.t.Helper()
	for _, name := range names {
		r.report(name, report(twoSockets, "rack="+name[:1]))
	}
}

func (r *rig) try(name, spec string, edits ...func(*ReserveRequest)) (*fleet.Reservation, error) {
	ask := ReserveRequest{Key: key(name), Workload: job(spec)}
	for _, edit := range edits {
		edit(&ask)
	}
	reservation, _, err := r.Reserve(r.ctx, alice, ask)
	return reservation, err
}

func (r *rig) reserve(name, spec string, edits ...func(*ReserveRequest)) *fleet.Reservation {
	r.t.Helper()
	reservation, err := r.try(name, spec, edits...)
	r.ok(err)
	return reservation
}

func ttl(d time.Duration) func(*ReserveRequest) { return func(r *ReserveRequest) { r.TTL = d } }
func requestID(id string) func(*ReserveRequest) { return func(r *ReserveRequest) { r.RequestID = id } }
func replacing(refs ...Ref) func(*ReserveRequest) {
	return func(r *ReserveRequest) { r.Replace = refs }
}

func (r *rig) release(name string) *fleet.Reservation {
	r.t.Helper()
	ended, err := r.Release(r.ctx, alice, ref(name))
	r.ok(err)
	return ended
}

func (r *rig) get(name string) *fleet.Reservation { return must(r.GetReservation(r.ctx, key(name))) }
func (r *rig) node(name string) Node              { return must(r.GetNode(r.ctx, name, 0)) }
func (r *rig) revision() int64                    { return must(r.Status(r.ctx)).Revision }

func (r *rig) update(name string, u NodeUpdate) Node {
	return must(r.UpdateNode(r.ctx, alice, name, u))
}

// names lists the live reservations.
func (r *rig) names() string {
	var names []string
	for reservation := range must(r.Snapshot(r.ctx)).Reservations() {
		names = append(names, reservation.Name)
	}
	return strings.Join(names, " ")
}

// places spells each member as rank@node.
func places(r *fleet.Reservation) string {
	return strings.Join(convert.Map(r.Members, func(m *fleet.Member) string { return fmt.Sprintf("%d@%s", m.Index, m.Node) }), " ")
}

func spell(e Event) string {
	name := ""
	switch {
	case e.Node != nil:
		name = e.Node.Name
	case e.Reservation != nil:
		name = e.Reservation.Name
	case e.Quota != nil:
		name = e.Quota.Namespace
	}
	return strings.Join(without([]string{string(e.Type), name, string(e.Cause)}, ""), " ")
}

// events returns what a watch sends, but its first bookmark, until it has reached the present.
func (r *rig) events(from int64, ask WatchRequest) (events []Event, err error) {
	ask.From = &from
	done, until, first := errors.New("done"), r.revision(), true
	err = r.Watch(r.ctx, ask, func(e Event) error {
		if !first && (e.Type != Bookmark || e.Revision > from) {
			events = append(events, e)
		}
		if first, from = false, e.Revision; e.Revision >= until {
			return done
		}
		return nil
	})
	if errors.Is(err, done) {
		return events, nil
	}
	return nil, cmp.Or(err, errors.New("the watch ended without an error"))
}

func (r *rig) story(from int64) string {
	return strings.Join(convert.Map(must(r.events(from, WatchRequest{})), spell), ", ")
}

func (r *rig) count(table store.Table, kind byte) (n int) {
	r.ok(r.disk.Scan(r.ctx, store.Range{Table: table}, func(record store.Record) error {
		if kind == 0 || record.Key[0] == kind {
			n++
		}
		return nil
	}))
	return n
}
