package kubelet

import (
	"regexp"
	"strconv"

	"github.com/topoplace/topoplace/service/fleet"
)

// Minor versions of Kubernetes 1.
const (
	// The model is tested against recordings of these versions and of those between.
	oldestCompared, newestCompared = 30, 34
	// firstWithGroupCheck began to refuse memory from NUMA nodes that belong to different groups.
	firstWithGroupCheck = 32
	// firstWithOddUncore began to fit an odd number of threads into one uncore cache.
	firstWithOddUncore = 34
)

// versionForm also matches vendors' versions, such as v1.31.4+k3s1 and v1.32.3-eks-473151a.
var versionForm = regexp.MustCompile(`^v?1\.(\d{1,4})([.+-]|$)`)

// minorVersion takes no version as the newest compared, and returns 0 for text that is no version.
func minorVersion(version string) int {
	if version == "" {
		return newestCompared
	}
	match := versionForm.FindStringSubmatch(version)
	if match == nil {
		return 0
	}
	minor, _ := strconv.Atoi(match[1]) // It has at most four digits.
	return minor
}

// CheckVersion refuses text that is not a kubelet's version.
func CheckVersion(field, version string) error {
	if minorVersion(version) == 0 {
		return fleet.Invalid(field, "%.60q is not a kubelet's version, such as 1.32 or v1.32.3", version)
	}
	return nil
}

// readVersion treats a version that was not compared as the nearest one that was.
func readVersion(version string, p *fleet.KubeletPolicy) {
	minor := minorVersion(version)
	p.MixesMemoryGroups = minor > 0 && minor < firstWithGroupCheck
	p.RoundsUncoreDown = minor > 0 && minor < firstWithOddUncore
	if minor < oldestCompared || minor > newestCompared {
		p.Unmodelled = append(p.Unmodelled, fleet.NewReason(fleet.ReasonVersionNotCompared, version))
	}
}
