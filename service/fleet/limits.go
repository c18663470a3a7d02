package fleet

// Limits on one node and one workload. They bound memory and search, and lie
// above what real machines and jobs use.
const (
	// MaxCPUID is the highest CPU id that Linux can be built for.
	MaxCPUID = 8191
	// MaxNUMAID is the highest NUMA id that Linux can be built for.
	MaxNUMAID = 1023
	// MaxNUMANodes lets a set of NUMA nodes fit in one word.
	MaxNUMANodes = 64
	MaxDevices   = 4096
	MaxLinks     = 32768
	MaxLabels    = 256
	MaxTaints    = 64

	MaxMembers    = 16384
	MaxGroups     = 64
	MaxContainers = 64

	// MinDeviceMemory catches a deviceMemory that was written without its unit.
	MinDeviceMemory = 1 << 20

	// MaxAmount keeps sums of many quantities far from overflow. It is 8 PiB.
	MaxAmount = 1 << 53
)
