package main

import (
	"fmt"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/fleet"
)

const (
	hostLabel = "kubernetes.io/hostname"
	zoneLabel = "topology.kubernetes.io/zone"
	rackLabel = "rack"

	nodesPerRack = 36
	zones        = 3
	teams        = 20
	bootID       = "bench"
)

// A variant is a machine type as a direct node or under one kubelet policy.
type variant struct {
	machine *pb.Machine
	kubelet *pb.KubeletSettings
}

// variants are dealt out in turn. Every other run of types has kubelets.
var variants = func() (all []variant) {
	for _, policy := range []string{"", fleet.TopologySingleNUMANode, "", fleet.TopologyRestricted, "", fleet.TopologyBestEffort} {
		for _, machineType := range demo.MachineTypes() {
			hardware := machineType.Hardware()
			v := variant{machine: convert.MachineProto(&hardware)}
			if policy != "" {
				v.kubelet = convert.KubeletProto(machineType.KubeletConfig(policy))
				v.kubelet.MemoryManagerPolicy = "Static"
				v.kubelet.EvictionHard = map[string]string{"memory.available": "1Gi"}
				v.kubelet.ReservedMemory = []*pb.MemoryReservation{{NumaNode: new(int32(0)), Limits: map[string]string{"memory": "1Gi"}}}
			}
			all = append(all, v)
		}
	}
	return all
}()

func nodeName(i int) string { return fmt.Sprintf("node-%05d", i) }

func teamName(i int) string { return fmt.Sprint("team-", i) }

func nodeLabels(i int) map[string]string {
	rack := i / nodesPerRack
	return map[string]string{hostLabel: nodeName(i), rackLabel: fmt.Sprint("r", rack), zoneLabel: fmt.Sprint("z", rack%zones)}
}

func nodeReport(i int) *pb.ReportNodeRequest {
	v := variants[i%len(variants)]
	return &pb.ReportNodeRequest{Name: nodeName(i), Labels: nodeLabels(i), Machine: v.machine, Kubelet: v.kubelet, BootId: bootID}
}

func fleetCPUs(nodes int) (cpus int64) {
	for i := range nodes {
		cpus += int64(len(variants[i%len(variants)].machine.GetCpus()))
	}
	return cpus
}
