package queue_test

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/txtar"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/queue/model"
)

const machine = "2x cpu=16 memory=64Gi gpu=4"

var epoch = time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)

// rig is a cluster of nodes n0, n1 and so on, two to a rack, each with two sockets of four GPUs.
type rig struct {
	*model.Cluster
	t *testing.T
}

func newRig(t *testing.T, options queue.Options) *rig {
	return &rig{model.New(place.New(nil), epoch, options), t}
}

func (r *rig) addNodes(count int) {
	for range count {
		n := r.Fleet.Len()
		r.Fleet.Put(fleettest.Node(fmt.Sprint("n", n), machine, fmt.Sprint("rack=r", n/2)))
	}
}

func keyOf(name string) fleet.Key {
	if namespace, name, ok := strings.Cut(name, "/"); ok {
		return fleet.Key{Namespace: namespace, Name: name}
	}
	return fleet.Key{Namespace: fleet.DefaultNamespace, Name: name}
}

// request returns a waiter. Its workload is as in fleettest, and "socket" and "node" stand for all the GPUs of one.
func request(name, spec string) *fleet.Reservation {
	spec = strings.NewReplacer("socket", "cpu=4 gpu=4 single-numa-node", "node", "cpu=8 gpu=8 none").Replace(spec)
	r := &fleet.Reservation{Key: keyOf(name), Workload: fleettest.Workload(spec), Waiting: &fleet.WaitingRequest{}}
	r.Workload.Namespace = r.Namespace
	return r
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// TestScripts runs each section of testdata/line.txtar. A line is "COMMAND SUBJECT | WORKLOAD | OPTIONS => ANSWER", and the line settles after each.
func TestScripts(t *testing.T) {
	for _, script := range must(txtar.ParseFile("testdata/line.txtar")).Files {
		t.Run(script.Name, func(t *testing.T) {
			r := newRig(t, queue.Options{})
			for line := range strings.Lines(string(script.Data)) {
				text, want, expects := strings.Cut(strings.TrimSpace(line), "=>")
				if text == "" || text[0] == '#' {
					continue
				}
				if got := r.call(text); expects && got != strings.TrimSpace(want) {
					t.Errorf("%s\tgot %q", line, got)
				}
			}
		})
	}
}

func (r *rig) call(line string) string {
	parts := append(strings.Split(line, "|"), "", "")
	command, subject, _ := strings.Cut(strings.TrimSpace(parts[0]), " ")
	subject = strings.TrimSpace(subject)
	switch command {
	case "nodes":
		r.addNodes(must(strconv.Atoi(subject)))
	case "lose":
		r.Fleet.Delete(subject)
	case "quota":
		r.SetQuota(quotaOf(subject, fleettest.Labels(parts[1])))
	case "ask":
		r.ask(request(subject, parts[1]), fleettest.Labels(parts[2]))
	case "end":
		for name := range strings.FieldsSeq(subject) {
			r.Release(keyOf(name))
		}
	case "overdue":
		r.Evict(r.Reservation(keyOf(subject)), &fleet.Eviction{Reason: fleet.EvictionOverdue, Since: r.Now()})
	case "after":
		r.SetTime(r.Now().Add(must(time.ParseDuration(subject))))
	case "restart":
		r.Restart()
	case "show", "line", "evicted":
	default:
		r.t.Fatalf("there is no command %q", command)
	}
	r.Settle(r.t.Context())
	switch command {
	case "ask", "show":
		return r.spell(r.Reservation(keyOf(subject)))
	case "evicted":
		return spellAll(slices.Collect(r.Evicted()), func(v *fleet.Reservation) string { return v.Name + " " + string(v.Eviction.Reason) })
	}
	return spellAll(r.line(), func(w *fleet.Reservation) string { return w.Name })
}

func quotaOf(namespace string, options map[string]string) *fleet.Quota {
	number := func(name string) int32 { return int32(must(strconv.Atoi(cmp.Or(options[name], "0")))) }
	gpus := func(name string) map[string]int64 {
		if options[name] == "" {
			return nil
		}
		return map[string]int64{fleettest.GPU: int64(number(name)) * fleet.Whole}
	}
	return &fleet.Quota{Namespace: namespace, Hard: gpus("hard"), Guaranteed: gpus("guaranteed"), Weight: number("weight"), MaxPriority: number("maxPriority")}
}

// ask takes the options limit, ttl, preempt, user=NAME, source, and at=NODE:GPU for work of one GPU that already runs.
func (r *rig) ask(waiter *fleet.Reservation, options map[string]string) {
	_, waiter.Waiting.Preempt = options["preempt"]
	waiter.Creator, waiter.ByUser = options["user"]
	waiter.TimeLimit, waiter.TTL = must(time.ParseDuration(cmp.Or(options["limit"], "0s"))), must(time.ParseDuration(cmp.Or(options["ttl"], "0s")))
	waiter.Manager = options["source"]
	if node, gpu, runs := strings.Cut(options["at"], ":"); runs {
		at := fleet.Assignment{Node: node, Devices: []fleet.DeviceGrant{{DeviceRef: fleet.DeviceRef{Resource: fleettest.GPU, ID: gpu}, Milli: fleet.Whole}}}
		answer := r.Fleet.Place(r.t.Context(), place.Request{Workload: waiter.Workload, Owner: waiter.Key, Assignments: []fleet.Assignment{at}, Running: true})
		if answer.NoFit != nil {
			r.t.Fatal(answer.NoFit)
		}
		waiter.Waiting, waiter.Members = nil, answer.Members
	}
	r.Submit(waiter)
}

func (r *rig) line() []*fleet.Reservation {
	return slices.SortedFunc(r.Waiters(), func(a, b *fleet.Reservation) int {
		return r.Status.StandingOf(a).Position - r.Status.StandingOf(b).Position
	})
}

func spellAll[T any](items []T, spell func(T) string) string {
	var words []string
	for _, item := range items {
		words = append(words, spell(item))
	}
	return strings.Join(words, ", ")
}

// spell gives "runs on PLACES", or a waiter's cause with its earmark and when that is due. A place is a node and its NUMA nodes.
func (r *rig) spell(x *fleet.Reservation) string {
	places := func(members []*fleet.Member) string {
		return spellAll(members, func(m *fleet.Member) string { return fmt.Sprint(m.Node, m.NUMA) })
	}
	if x.Waiting == nil {
		if !x.ConfirmBy.IsZero() {
			return fmt.Sprint("held on ", places(x.Members), " for at most ", x.ConfirmBy.Sub(r.Now()))
		}
		return "runs on " + places(x.Members)
	}
	standing := r.Status.StandingOf(x)
	text := string(standing.Cause)
	if standing.Earmark != nil {
		text += " keeps " + places(standing.Earmark.Members)
	}
	if len(x.Waiting.Earmark) > 0 {
		text += " locked"
	}
	if !standing.Start.IsZero() {
		text += fmt.Sprint(" in ", standing.Start.Sub(r.Now()))
	}
	return text
}
