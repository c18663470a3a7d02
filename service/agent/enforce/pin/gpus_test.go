package pin

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func TestGPUEnvironment(t *testing.T) {
	gpu := func(resource, address, vendor, index string) *pb.Device {
		return &pb.Device{Resource: resource, Id: address, PciAddress: address, Kind: "gpu", Attributes: map[string]string{"vendor": vendor, "index": index}}
	}
	const nvidia, amd = "nvidia.com/gpu", "amd.com/gpu"
	plain := []*pb.Device{gpu(nvidia, "10000:01:00.0", "", ""), gpu(nvidia, "8000:01:00.0", "", ""), gpu(nvidia, "0000:3b:00.0", "", "")}
	mixed := []*pb.Device{gpu("example.com/big", "a", "10de", "3"), gpu(nvidia, "b", "10de", ""), gpu(amd, "c", "1002", "2"), gpu(amd, "d", "1002", "5")}
	for _, tc := range []struct {
		name             string
		devices, granted []*pb.Device
		want             string
	}{
		{"none granted hides all", plain, nil, "CUDA= ROCR="},
		{"PCI order, not list order", plain, plain[:2], "CUDA=1,2 ROCR="},
		{"a renamed GPU keeps its index", mixed, mixed[:1], "CUDA=3 ROCR="},
		{"HIP counts within ROCr", mixed, mixed[2:], "CUDA= ROCR=2,5 HIP=0,1"},
		{"a GPU that the driver lacks", mixed, mixed[1:2], "GPU b is not one that its vendor's driver sees; leave it out in the agent's configuration"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			var grants []*pb.DeviceGrant
			for _, d := range tc.granted {
				grants = append(grants, &pb.DeviceGrant{Resource: d.GetResource(), Id: d.GetId()})
			}
			env, err := GPUEnvironment(tc.devices, grants)
			got := fmt.Sprint(err)
			if err == nil {
				got, tc.want = strings.ReplaceAll(strings.Join(env, " "), "_VISIBLE_DEVICES", ""), "CUDA_DEVICE_ORDER=PCI_BUS_ID "+tc.want
			}
			if got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
