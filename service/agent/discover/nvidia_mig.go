package discover

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// ResourceMIGPrefix and a profile make an instance's resource, as in NVIDIA's device plugin.
const ResourceMIGPrefix = "nvidia.com/mig-"

// migInstance is a part of a GPU with its own memory and processors.
type migInstance struct{ profile, uuid string }

// listedGPU is a GPU in the output of nvidia-smi -L.
type listedGPU struct {
	name, model, uuid string
	instances         []migInstance
}

var (
	listedGPUPattern = regexp.MustCompile(`^GPU (\d{1,4}): (.*) \(UUID: (GPU-[\w-]{1,64})\)$`)
	// Drivers before 470 write the UUID as MIG-GPU-UUID/1/0.
	listedMIGPattern = regexp.MustCompile(`^MIG (\d[a-z0-9.+,-]{1,30}[a-z]) Device \d+: \(UUID: (MIG-[\w/-]{1,80})\)$`)
)

func parseList(text string) ([]listedGPU, error) {
	var gpus []listedGPU
	for i, line := range strings.Split(unpasted(text), "\n") {
		line = strings.Join(strings.Fields(line), " ")
		gpu, mig := listedGPUPattern.FindStringSubmatch(line), listedMIGPattern.FindStringSubmatch(line)
		switch {
		case gpu != nil:
			gpus = append(gpus, listedGPU{name: "GPU" + gpu[1], model: gpu[2], uuid: gpu[3]})
		case mig != nil && len(gpus) > 0:
			parent := &gpus[len(gpus)-1]
			parent.instances = append(parent.instances, migInstance{profile: mig[1], uuid: mig[2]})
		case strings.HasPrefix(line, "GPU ") || strings.HasPrefix(line, "MIG "):
			// Any other line is a shell prompt, or says that a GPU is lost.
			return nil, fmt.Errorf("line %d, %.80q, is not a GPU or one of its MIG instances, as nvidia-smi -L prints them", i+1, line)
		}
	}
	if len(gpus) == 0 {
		return nil, errors.New("no GPU is listed; this is not the output of nvidia-smi -L")
	}
	return gpus, fleet.CheckLimit("GPUs", len(gpus), fleet.MaxDevices)
}

// addList adds the output of nvidia-smi -L. On an error it changes nothing.
func (inv *inventory) addList(text string) error {
	listed, err := parseList(text)
	if err != nil {
		return err
	}
	if len(inv.units) == 0 {
		for _, gpu := range listed {
			u := unitWithoutBus(gpu.name)
			u.smiName = gpu.name
			inv.units = append(inv.units, u)
		}
	}
	gpus := inv.gpus(VendorNVIDIA)
	units := make([]*unit, len(listed))
	for i, gpu := range listed {
		at := slices.IndexFunc(gpus, func(u *unit) bool {
			uuid := u.Attributes[fleet.AttributeUUID]
			return uuid == gpu.uuid || uuid == "" && u.answersTo(gpu.name)
		})
		if at < 0 {
			return fmt.Errorf("this machine has no %s with the UUID %s; is the output from another one?", gpu.name, gpu.uuid)
		}
		units[i] = gpus[at]
	}
	for i, u := range units {
		u.set(fleet.AttributeUUID, listed[i].uuid)
		u.set(fleet.AttributeModel, listed[i].model)
		u.instances = listed[i].instances
	}
	return nil
}

// splitMIG offers each GPU's instances in its place. They take on its locality, its health and what the configuration says of it.
func (inv *inventory) splitMIG() {
	for _, gpu := range inv.gpus(VendorNVIDIA) {
		if gpu.Resource == "" || !gpu.migEnabled && len(gpu.instances) == 0 {
			continue
		}
		if len(gpu.instances) == 0 {
			gpu.Unhealthy = true
			inv.warn("GPU %s is in MIG mode, and nvidia-smi -L has listed no instance of it; it is marked unhealthy", gpu.ID)
			continue
		}
		gpu.Resource = ""
		for _, instance := range gpu.instances {
			inv.addInstance(gpu, instance)
		}
	}
}

func (inv *inventory) addInstance(gpu *unit, instance migInstance) {
	u := &unit{Device: gpu.Device}
	// The UUID is the id because, unlike an instance's number, it stays when a sibling is destroyed.
	u.ID, u.Resource = instance.uuid, ResourceMIGPrefix+strings.NewReplacer("+", ".", ",", ".").Replace(instance.profile)
	u.Attributes = maps.Clone(gpu.Attributes)
	for _, ofWholeGPU := range []string{AttributeIndex, AttributeMinor, fleet.AttributeMemory} {
		delete(u.Attributes, ofWholeGPU)
	}
	u.set(fleet.AttributeUUID, instance.uuid)
	u.set(AttributeMIGProfile, instance.profile)
	inv.units = append(inv.units, u)
	// An instance reaches PCIe as its GPU does, but cannot use NVLink.
	for _, l := range inv.links {
		switch {
		case l.kind == fleet.LinkNVLink:
		case l.a == gpu:
			inv.links = append(inv.links, link{a: u, b: l.b, kind: l.kind})
		case l.b == gpu:
			inv.links = append(inv.links, link{a: l.a, b: u, kind: l.kind})
		}
	}
}
