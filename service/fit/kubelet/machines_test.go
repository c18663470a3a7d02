package kubelet_test

import (
	"fmt"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
)

const gib = 1 << 30

// layout is a regular machine. Each NUMA node with CPUs has 8 cores of 2
// threads, 32Gi of which 4Gi are huge pages, 2 GPUs and a NIC.
type layout struct{ sockets, perSocket, bare int }

var twoNodes = layout{sockets: 2, perSocket: 1}

func (l layout) hardware() fleet.Hardware {
	var nodes []string
	for socket := range l.sockets {
		nodes = append(nodes, fmt.Sprintf("%dx socket=%d cpu=16 threads=2 memory=28Gi hugepages-1Gi=4Gi gpu=2 nic=1", l.perSocket, socket))
	}
	h := fleettest.Hardware(strings.Join(nodes, "|"))
	for range l.bare {
		h.NUMANodes = append(h.NUMANodes, fleet.NUMANode{ID: len(h.NUMANodes)})
	}
	for from := range h.NUMANodes {
		distances := map[int]int{}
		for to := range h.NUMANodes {
			distances[to] = 21
			if to/l.perSocket == from/l.perSocket {
				distances[to] = 12
			}
		}
		distances[from], h.NUMANodes[from].Distances = 10, distances
	}
	return h
}

// config reads words such as "restricted pod memory full-pcpus-only". The CPU
// policy is static with one core's worth reserved, and "memory" turns on Static memory.
func config(words string) *fleet.KubeletConfig {
	c := &fleet.KubeletConfig{
		CPUManagerPolicy: "static", CPUManagerPolicyOptions: map[string]string{}, SystemReserved: fleettest.Resources("cpu=2 memory=924Mi"),
		TopologyManagerPolicyOptions: map[string]string{"max-allowable-numa-nodes": "64"},
	}
	for i, word := range strings.Fields(words) {
		switch {
		case i == 0:
			c.TopologyManagerPolicy = word
		case word == "pod":
			c.TopologyManagerScope = word
		case word == "shared":
			c.CPUManagerPolicy = "none"
		case word == "memory":
			c.MemoryManagerPolicy, c.ReservedMemory = "Static", map[int]fleet.Resources{0: fleettest.Resources("memory=1Gi")}
		case word == "closest":
			c.TopologyManagerPolicyOptions["prefer-closest-numa-nodes"] = "true"
		default:
			c.CPUManagerPolicyOptions[word] = "true"
		}
	}
	return c
}

func nodeOf(h fleet.Hardware, words string) *fleet.NodeState {
	return emptyNode(&fleet.Report{Machine: must(fleet.NewMachine(h)), Kubelet: config(words)})
}

func (l layout) node(words string) *fleet.NodeState { return nodeOf(l.hardware(), words) }
