package pin

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/agent/discover"
	"github.com/topoplace/topoplace/service/fleet"
)

// IsGPUVariable reports whether an environment entry chooses GPUs. An inherited one would filter the granted GPUs further.
var IsGPUVariable = regexp.MustCompile(`^((CUDA|HIP|ROCR)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL)=`).MatchString

// GPUEnvironment returns the variables that show a command its own GPUs and no others.
//
// ROCr filters AMD GPUs first. HIP then filters those that are left by its own
// variable, or without that by CUDA's. Ray refuses ROCr's variable without HIP's,
// and HIP's and CUDA's if they differ.
func GPUEnvironment(devices []*pb.Device, grants []*pb.DeviceGrant) ([]string, error) {
	nvidiaGPUs, amdGPUs := gpusOf(devices, discover.VendorNVIDIA, discover.ResourceNVIDIA), gpusOf(devices, discover.VendorAMD, discover.ResourceAMD)
	cuda, err := grantedNames(nvidiaGPUs, grants)
	if err != nil {
		return nil, err
	}
	rocr, err := grantedNames(amdGPUs, grants)
	if err != nil {
		return nil, err
	}
	hip := cuda
	if len(rocr) > 0 {
		hip = make([]string, len(rocr))
		for i := range hip {
			hip[i] = strconv.Itoa(i)
		}
	}
	// Beside NVIDIA GPUs, HIP's numbers in CUDA's variable would show some that are not granted.
	if len(nvidiaGPUs) == 0 {
		cuda = hip
	}
	// Left alone, CUDA counts from the fastest GPU.
	env := []string{"CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES=" + strings.Join(cuda, ",")}
	if len(amdGPUs) > 0 {
		env = append(env, "ROCR_VISIBLE_DEVICES="+strings.Join(rocr, ","), "HIP_VISIBLE_DEVICES="+strings.Join(hip, ","))
	}
	return env, nil
}

// gpusOf returns a vendor's GPUs in PCI order.
func gpusOf(devices []*pb.Device, vendor, resource string) []*pb.Device {
	gpus := slices.DeleteFunc(slices.Clone(devices), func(d *pb.Device) bool {
		return d.GetResource() != resource && (d.GetKind() != string(fleet.DeviceGPU) || d.GetAttributes()[discover.AttributeVendor] != vendor)
	})
	slices.SortStableFunc(gpus, func(a, b *pb.Device) int { return discover.ComparePCI(a.GetPciAddress(), b.GetPciAddress()) })
	return gpus
}

// grantedNames names the granted ones among a vendor's GPUs. UUIDs come first, since numbers
// shift when a GPU is lost. The two are never mixed, which PyTorch does not accept.
func grantedNames(gpus []*pb.Device, grants []*pb.DeviceGrant) ([]string, error) {
	numbered := slices.ContainsFunc(gpus, func(d *pb.Device) bool { return d.GetAttributes()[discover.AttributeIndex] != "" })
	var uuids, numbers []string
	var unnumbered *pb.Device
	for position, gpu := range gpus {
		if !slices.ContainsFunc(grants, func(g *pb.DeviceGrant) bool { return g.GetResource() == gpu.GetResource() && g.GetId() == gpu.GetId() }) {
			continue
		}
		number := gpu.GetAttributes()[discover.AttributeIndex]
		if !numbered {
			number = strconv.Itoa(position)
		}
		if number == "" {
			unnumbered = gpu
		}
		uuids, numbers = append(uuids, runtimeUUID(gpu, gpus)), append(numbers, number)
	}
	switch {
	case !slices.Contains(uuids, ""):
		return uuids, nil
	case unnumbered != nil:
		return nil, fmt.Errorf("GPU %s is not one that its vendor's driver sees; leave it out in the agent's configuration", unnumbered.GetId())
	default:
		return numbers, nil
	}
}

var (
	nvidiaUUID = regexp.MustCompile(`^(GPU|MIG)-[\w/-]+$`)
	amdUUID    = regexp.MustCompile(`^[0-9a-f]{16}$`)
)

// runtimeUUID spells a GPU's UUID as its runtime does, or returns nothing. Some AMD GPUs all report zero.
func runtimeUUID(gpu *pb.Device, all []*pb.Device) string {
	uuid := gpu.GetAttributes()[fleet.AttributeUUID]
	switch {
	case slices.ContainsFunc(all, func(d *pb.Device) bool { return d != gpu && d.GetAttributes()[fleet.AttributeUUID] == uuid }):
		return ""
	case nvidiaUUID.MatchString(uuid):
		return uuid
	case amdUUID.MatchString(uuid) && strings.Trim(uuid, "0") != "":
		return "GPU-" + uuid
	default:
		return ""
	}
}
