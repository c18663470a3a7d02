package ledger

import (
	"fmt"
	"strings"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

// chunk reads words: "a1" is a node, "a1+zones" its zones, "ns:x" a namespace and "p@a1" a pod of 6 CPUs.
func chunk(source, spec string) ImportChunk {
	c := ImportChunk{Source: source, Nodes: map[string]*fleet.ClusterNode{}, Zones: map[string]*fleet.Zones{}, Namespaces: map[string]map[string]string{}}
	all := fleettest.Resources("cpu=8 memory=32Gi")
	for word := range strings.FieldsSeq(spec) {
		if pod, node, ok := strings.Cut(word, "@"); ok {
			c.Pods = append(c.Pods, ImportedPod{Key: key(pod), Node: node, Workload: job("cpu=6"), Finished: node == "done"})
		} else if node, ok := strings.CutSuffix(word, "+zones"); ok {
			c.Zones[node] = &fleet.Zones{Policy: "single-numa-node", List: []fleet.Zone{{Capacity: all, Allocatable: all, Available: all}}}
		} else if name, ok := strings.CutPrefix(word, "ns:"); ok {
			c.Namespaces[name] = map[string]string{"name": name}
		} else {
			c.Nodes[word] = &fleet.ClusterNode{Allocatable: all, MaxPods: 110}
		}
	}
	return c
}

func part(c ImportChunk, id string, index int, more bool) ImportChunk {
	c.DumpID, c.Index, c.More = id, index, more
	return c
}

// imports returns the counts of nodes, namespaces and pods, each added, updated, unchanged and removed.
func (r *rig) imports(c ImportChunk) string {
	result := must(r.Import(r.ctx, alice, c))
	return fmt.Sprint(result.Nodes, result.Namespaces, result.Pods, len(result.Warnings))
}

func TestImport(t *testing.T) {
	r := newRig(t, Options{})
	r.nodes("agent")
	const first = "ns:x ns:y a1 a1+zones a2 agent p@a1 q@a1 s@a2 t@a2"
	equal(t, "first", r.imports(chunk("prod", first)), "{3 0 0 0} {2 0 0 0} {4 0 0 0} 0")
	equal(t, "CPUs on an overfilled node", r.node("a1").Used.Requested.Get("cpu"), 12000)
	equal(t, "source", r.get("p").Manager, "import/prod")
	revision := r.revision()
	r.restart()
	equal(t, "again", r.imports(chunk("prod", first)), "{0 0 3 0} {0 0 2 0} {0 0 4 0} 0")
	equal(t, "without a name", r.imports(chunk("", "a1 p@a1")), "{0 0 1 0} {0 0 0 0} {0 0 1 0} 0")
	equal(t, "revision", r.revision(), revision)

	r.reserve("mine", "cpu=1 node=agent")
	equal(t, "clashes and strays", r.imports(chunk("test", "b1 b9+zones mine@b1 p@b1 u@b1 v@b7")), "{1 0 0 0} {0 0 0 0} {1 0 0 0} 4")
	equal(t, "a newer dump", r.imports(chunk("prod", "ns:x a1 q@a1 s@a1 t@done")), "{0 1 1 2} {0 0 1 1} {0 1 1 2} 0")
	equal(t, "live", r.names(), "mine q s u")
	equal(t, "kinds", r.node("a1").Kind+" "+r.node("agent").Kind, "totals direct")
	r.refused(errorOf(r.GetNode(r.ctx, "a2", 0)), ReasonNotFound)
}

func TestImportInChunks(t *testing.T) {
	r := newRig(t, Options{})
	send := func(id string, specs ...string) {
		for i, spec := range specs {
			for range 2 {
				r.imports(part(chunk("prod", spec), id, i, i < len(specs)-1))
			}
		}
	}
	dump := []string{"a1 a2+zones", "a1+zones a2", "p@a1", "q@a2"}
	send("one", dump...)
	revision := r.revision()
	send("two", dump...)
	equal(t, "revision after the same dump", r.revision(), revision)
	equal(t, "zones before and after their node", r.node("a1").Kind+" "+r.node("a2").Kind, "numa-totals numa-totals")

	// A dump that has lost a chunk must not remove what that chunk had.
	last := chunk("prod", "q@a2")
	r.imports(part(chunk("prod", "a1 a2"), "three", 0, true))
	r.refused(errorOf(r.Import(r.ctx, alice, part(last, "three", 2, false))), ReasonGuardMismatch)
	r.refused(errorOf(r.Import(r.ctx, alice, part(last, "two", 1, false))), ReasonGuardMismatch)
	r.invalid(errorOf(r.Import(r.ctx, alice, part(last, "", 0, true))), "dumpId")
	r.restart()
	r.refused(errorOf(r.Import(r.ctx, alice, part(last, "three", 1, false))), ReasonGuardMismatch)
	equal(t, "live", r.names(), "p q")
	send("four", "a1 a2", "q@a2")
	equal(t, "live after a whole dump", r.names(), "q")
}
