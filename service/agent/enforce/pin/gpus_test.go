package pin

import (
	"fmt"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func TestGPUEnvironment(t *testing.T) {
	gpu := func(resource, address, vendor, index, uuid string) *pb.Device {
		return &pb.Device{Resource: resource, Id: address, PciAddress: address, Kind: "gpu", Attributes: map[string]string{"vendor": vendor, "index": index, "uuid": uuid}}
	}
	const nvidia, amd = "nvidia.com/gpu", "amd.com/gpu"
	plain := []*pb.Device{gpu(nvidia, "10000:01:00.0", "", "", ""), gpu(nvidia, "8000:01:00.0", "", "", ""), gpu(nvidia, "0000:3b:00.0", "", "", "")}
	named := []*pb.Device{gpu("nvidia.com/mig-1g.5gb", "a", "10de", "", "MIG-a"), gpu(nvidia, "b", "10de", "1", "GPU-b"), gpu(nvidia, "c", "10de", "2", "")}
	amds := []*pb.Device{gpu(amd, "a", "1002", "2", "00000000000000aa"), gpu(amd, "b", "1002", "0", "0000000000000000")}
	mixed := []*pb.Device{gpu("example.com/big", "a", "10de", "3", ""), gpu(nvidia, "b", "10de", "", ""), gpu(amd, "c", "1002", "2", ""), gpu(amd, "d", "1002", "5", "")}
	for _, tc := range []struct {
		name             string
		devices, granted []*pb.Device
		want             string
	}{
		{"none granted hides all", mixed, nil, "CUDA= ROCR= HIP="},
		{"PCI order, not list order", plain, plain[:2], "CUDA=1,2"},
		{"UUIDs where all are known", named, named[:2], "CUDA=MIG-a,GPU-b"},
		{"UUIDs and numbers do not mix", named, named[1:], "CUDA=1,2"},
		{"AMD's UUID", amds, amds[:1], "CUDA=0 ROCR=GPU-00000000000000aa HIP=0"},
		{"AMD's numbers where a UUID is zero", amds, amds, "CUDA=0,1 ROCR=2,0 HIP=0,1"},
		{"HIP agrees with CUDA where ROCr shows nothing", mixed, mixed[:1], "CUDA=3 ROCR= HIP=3"},
		{"AMD GPUs show no NVIDIA ones", mixed, mixed[2:], "CUDA= ROCR=2,5 HIP=0,1"},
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
