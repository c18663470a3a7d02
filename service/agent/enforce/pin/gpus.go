package pin

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
)

// GPUEnvironment returns the variables that show a command its own GPUs and no others.
func GPUEnvironment(devices []*pb.Device, grants []*pb.DeviceGrant) ([]string, error) {
	nvidia, err := indexes(devices, grants, discover.VendorNVIDIA, discover.ResourceNVIDIA)
	if err != nil {
		return nil, err
	}
	amd, err := indexes(devices, grants, discover.VendorAMD, discover.ResourceAMD)
	if err != nil {
		return nil, err
	}
	// Left alone, CUDA counts from the fastest GPU.
	env := []string{"CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=" + commas(nvidia), "ROCR_VISIBLE_DEVICES=" + commas(amd)}
	if len(amd) > 0 {
		// HIP filters again among what ROCr shows, and would go by CUDA's variable without its own.
		for i := range amd {
			amd[i] = i
		}
		env = append(env, "HIP_VISIBLE_DEVICES="+commas(amd))
	}
	return env, nil
}

// indexes returns the granted GPUs of one vendor as its runtime counts them.
func indexes(devices []*pb.Device, grants []*pb.DeviceGrant, vendor, resource string) ([]int, error) {
	var gpus []*pb.Device
	numbered := false
	for _, d := range devices {
		if d.GetResource() == resource || d.GetKind() == "gpu" && d.GetAttributes()[discover.AttributeVendor] == vendor {
			gpus = append(gpus, d)
			numbered = numbered || d.GetAttributes()[discover.AttributeIndex] != ""
		}
	}
	slices.SortStableFunc(gpus, func(a, b *pb.Device) int { return discover.ComparePCI(a.GetPciAddress(), b.GetPciAddress()) })
	var granted []int
	for index, gpu := range gpus {
		if !slices.ContainsFunc(grants, func(g *pb.DeviceGrant) bool { return g.GetResource() == gpu.GetResource() && g.GetId() == gpu.GetId() }) {
			continue
		}
		// Discovery's numbers also count the GPUs that the node does not offer.
		if numbered {
			var err error
			index, err = strconv.Atoi(gpu.GetAttributes()[discover.AttributeIndex])
			if err != nil {
				return nil, fmt.Errorf("GPU %s is not one that its vendor's driver sees; leave it out in the agent's configuration", gpu.GetId())
			}
		}
		granted = append(granted, index)
	}
	slices.Sort(granted)
	return granted, nil
}

func commas(numbers []int) string {
	words := make([]string, len(numbers))
	for i, n := range numbers {
		words[i] = strconv.Itoa(n)
	}
	return strings.Join(words, ",")
}
