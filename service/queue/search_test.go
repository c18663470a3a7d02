package queue_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/queue"
	"github.com/topoplace/topoplace/service/queue/model"
)

// slowWorld lets a search end only when the test says so.
type slowWorld struct {
	*model.Cluster
	searches []func()
}

func (w *slowWorld) Search(search func(queue.Holdings)) {
	frozen := w.Copy()
	w.searches = append(w.searches, func() { search(frozen) })
}

func TestASearchHoldsUpNoGrant(t *testing.T) {
	r := newRig(t, queue.Options{})
	r.addNodes(2)
	world, line := &slowWorld{Cluster: r.Cluster}, queue.New(r.Fleet.Levels(), queue.Options{})
	settle := func() (status *queue.Status) {
		for again := true; again; {
			status, again = line.Pass(t.Context(), world)
		}
		return status
	}
	for _, name := range []string{"low0", "low1", "low2"} {
		r.ask(request(name, "socket"), nil)
	}
	settle()
	urgent := request("a/urgent", "2x node")
	urgent.Workload.Priority = 1
	r.ask(urgent, map[string]string{"preempt": ""})
	r.ask(request("b/small", "cpu=1"), nil)
	if standing := settle().StandingOf(urgent); !standing.Searching || len(world.searches) != 1 || r.Reservation(keyOf("b/small")).Waiting != nil {
		t.Fatalf("during %d searches the first stands at %+v, and the second is %s", len(world.searches), standing, r.Reservation(keyOf("b/small")).State)
	}

	// A victim that the search will name leaves, and other work takes its name.
	r.Release(keyOf("low0"))
	r.ask(request("low0", "cpu=1"), nil)
	settle()
	world.searches[0]()
	settle()
	for name, want := range map[string]bool{"low0": false, "low1": true, "low2": true} {
		if got := r.Reservation(keyOf(name)).Eviction != nil; got != want {
			t.Errorf("%s is asked to leave: %t, want %t", name, got, want)
		}
	}
}
