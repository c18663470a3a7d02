package main

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/demo"
)

const gpuDriver = "gpu.nvidia.com"

// publishDevices has the nodes of every fourth rack publish their GPUs through DRA too.
func (b *bench) publishDevices(ctx context.Context) error {
	var manifest strings.Builder
	manifest.WriteString(`{"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": "` + gpuDriver + `"},
		"spec": {"selectors": [{"cel": {"expression": "device.driver == '` + gpuDriver + `'"}}]}}`)
	for i := range b.nodes {
		if i/nodesPerRack%4 != 0 {
			continue
		}
		slice := gpuSlice(i)
		if len(slice.Spec.Devices) == 0 {
			continue
		}
		manifest.WriteString("\n---\n")
		if err := json.NewEncoder(&manifest).Encode(slice); err != nil {
			return err
		}
	}
	_, err := b.client.Import(ctx, &pb.ImportRequest{Manifest: manifest.String()})
	return err
}

func gpuSlice(node int) *resourceapi.ResourceSlice {
	name := nodeName(node)
	slice := &resourceapi.ResourceSlice{
		TypeMeta: metav1.TypeMeta{APIVersion: "resource.k8s.io/v1", Kind: "ResourceSlice"}, ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: resourceapi.ResourceSliceSpec{Driver: gpuDriver, NodeName: &name, Pool: resourceapi.ResourcePool{Name: name, Generation: 1, ResourceSliceCount: 1}},
	}
	gpus := slices.DeleteFunc(slices.Clone(nodeReport(node).GetMachine().GetDevices()), func(d *pb.Device) bool { return d.GetResource() != demo.ResourceGPU })
	for _, gpu := range gpus {
		slice.Spec.Devices = append(slice.Spec.Devices, resourceapi.Device{Name: gpu.GetId(), Attributes: map[resourceapi.QualifiedName]resourceapi.DeviceAttribute{
			"resource.kubernetes.io/pciBusID": {StringValue: new(gpu.GetPciAddress())},
			"type":                            {StringValue: new("gpu")},
		}})
	}
	return slice
}

func gpuClaims(count int) []*pb.Claim {
	whole := &pb.ClaimSelector{Cel: &pb.CELSelector{Expression: `device.attributes["` + gpuDriver + `"].type == "gpu"`}}
	return []*pb.Claim{{Name: "gpus", Requests: []*pb.DeviceRequest{
		{Name: "gpu", Exactly: &pb.DeviceOption{DeviceClassName: gpuDriver, Count: int32(count), Selectors: []*pb.ClaimSelector{whole}}},
	}}}
}
