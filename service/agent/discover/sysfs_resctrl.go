package discover

import (
	"math"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

const resctrlDir = "sys/fs/resctrl"

// readResctrl follows the kernel's Documentation/filesystems/resctrl.rst. The folder is empty unless the file system is mounted.
func (s *sysfs) readResctrl() {
	control := &fleet.CacheControl{Caches: s.readCaches()}
	control.MinBandwidthPercent, control.BandwidthStepPercent = s.readBandwidth()
	// The kernel allows the fewest groups that any resource has.
	for _, resource := range s.names(resctrlDir, "info") {
		if classes, ok := s.resctrlNumber(resource, "num_closids"); ok && (control.Classes == 0 || classes < control.Classes) {
			control.Classes = classes
		}
	}
	if control.Classes > 0 && len(control.Caches)+control.MinBandwidthPercent > 0 {
		s.cacheControl = control
	}
}

func (s *sysfs) resctrlNumber(resource, file string) (int, bool) {
	return parseID(s.text(resctrlDir, "info", resource, file), math.MaxInt32)
}

// schema returns the default group's setting of a resource in each domain, from a line such as "L3:0=7ff;1=7ff".
func (s *sysfs) schema(resource string) map[int]string {
	settings := map[int]string{}
	for line := range strings.Lines(s.text(resctrlDir, "schemata")) {
		list, found := strings.CutPrefix(strings.TrimSpace(line), resource+":")
		for item := range strings.SplitSeq(list, ";") {
			id, setting, _ := strings.Cut(item, "=")
			if domain, ok := parseID(id, math.MaxInt32); found && ok {
				settings[domain] = strings.TrimSpace(setting)
			}
		}
	}
	return settings
}

func (s *sysfs) readCaches() (caches []fleet.L3Cache) {
	resource := "L3"
	if !s.isDir(resctrlDir, "info", resource) {
		resource = "L3DATA" // Mounted with cdp, code and data have masks of their own over the same ways.
	}
	if !s.isDir(resctrlDir, "info", resource) {
		return nil
	}
	all, errAll := fleet.ParseWayMask(s.text(resctrlDir, "info", resource, "cbm_mask"))
	io, errIO := fleet.ParseWayMask(s.text(resctrlDir, "info", resource, "shareable_bits"))
	least, _ := s.resctrlNumber(resource, "min_cbm_bits")
	if errAll != nil || errIO != nil || all == 0 || all != fleet.FirstWays(all.Len()) || least > all.Len() {
		s.warn("%s/info/%s does not give valid masks, so cache ways are not offered", resctrlDir, resource)
		return nil
	}
	unclaimed, seen := s.schema(resource), map[int]bool{fleet.NoL3: true}
	for _, cpu := range s.cpus {
		if seen[cpu.L3] {
			continue
		}
		seen[cpu.L3] = true
		domain, known := s.l3ID(cpu.ID)
		if _, listed := unclaimed[domain]; !known || !listed {
			s.warn("the L3 cache of CPU %d has no id of its own in %s/schemata, so its ways are not offered", cpu.ID, resctrlDir)
			continue
		}
		delete(unclaimed, domain)
		caches = append(caches, fleet.L3Cache{L3: cpu.L3, Domain: domain, Ways: all.Len(), MinWays: least, IOWays: io & all})
	}
	return caches
}

// l3ID returns the kernel's id of a CPU's L3 cache, which need be neither dense nor its socket's.
func (s *sysfs) l3ID(cpu int) (int, bool) {
	for _, name := range s.names(cpuPath(cpu), "cache") {
		if s.text(cpuPath(cpu), "cache", name, "level") == "3" {
			return parseID(s.text(cpuPath(cpu), "cache", name, "id"), math.MaxInt32)
		}
	}
	return 0, false
}

// readBandwidth returns zeros unless bandwidth is limited in percent. AMD's limits, and
// those of a file system that is mounted with mba_MBps, are rates, and start far above 100.
func (s *sysfs) readBandwidth() (least, step int) {
	settings := s.schema("MB")
	least, _ = s.resctrlNumber("MB", "min_bandwidth")
	step, _ = s.resctrlNumber("MB", "bandwidth_gran")
	inPercent := len(settings) > 0 && max(least, step) <= 100 && field(s.cpuinfo, "vendor_id") != "AuthenticAMD"
	for _, setting := range settings {
		_, small := parseID(setting, 100)
		inPercent = inPercent && small
	}
	if !inPercent {
		return 0, 0
	}
	return max(1, least), step
}
