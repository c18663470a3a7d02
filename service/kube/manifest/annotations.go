package manifest

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// The annotations that a pod, or its controller, can carry.
const (
	// AlignmentAnnotation sets the members' alignment.
	AlignmentAnnotation = "topoplace/alignment"
	// UnmovableAnnotation, when "true", keeps the workload out of repacking plans.
	UnmovableAnnotation = "topoplace/unmovable"
	// These three give gang rules, as the flags of the same names do.
	WithinAnnotation   = "topoplace/within"
	SlicesAnnotation   = "topoplace/slices"
	MinCountAnnotation = "topoplace/min-count"
	// GangAnnotation names a gang of several objects, and GangSizeAnnotation says how many pods it has.
	GangAnnotation     = "topoplace/gang"
	GangSizeAnnotation = "topoplace/gang-size"
	// TimeLimitAnnotation says how long the work will run, as the flag of the same name does.
	TimeLimitAnnotation = "topoplace/time-limit"
	// SkipAnnotation, when "true", leaves an object out of a manifest's workload.
	SkipAnnotation = "topoplace/skip"
	// SkipClaimsAnnotation, when "true", places pods without the devices that they claim through DRA.
	SkipClaimsAnnotation = "topoplace/skip-claims"
	// WakeAnnotation is set to the time at which a waiting pod was last woken. Any
	// change to a pod makes the scheduler try it again, instead of minutes later.
	WakeAnnotation = "topoplace/woken"

	// Kubernetes gives this annotation no meaning, but tutorials use it.
	tutorialAnnotation = "topology.kubernetes.io/affinity"
	tutorialValue      = "prefer-single-numa-node"
)

var (
	ownAnnotations = []string{
		wholeCoresAnnotation, wholeL3Annotation, cpuKindAnnotation, memoryKindAnnotation, linkedDevicesAnnotation, deviceMemoryAnnotation,
		reclaimableAnnotation, cacheWaysAnnotation,
		AlignmentAnnotation, UnmovableAnnotation, WithinAnnotation, SlicesAnnotation, MinCountAnnotation,
		GangAnnotation, GangSizeAnnotation, TimeLimitAnnotation, SkipAnnotation, SkipClaimsAnnotation,
	}
	alignments = []string{"none", "best-effort", "restricted", "single-socket", "single-numa-node"}
)

func badAnnotation(key, value, want string) error {
	return fleet.Invalid("annotation "+key, "%q is not %s", shorten(value), want)
}

// podAnnotations is what a pod's annotations ask for.
type podAnnotations struct {
	alignment string
	unmovable bool
}

// readAnnotations returns what it could read even where it also returns an error.
func readAnnotations(annotations map[string]string) (podAnnotations, error) {
	var w podAnnotations
	var badAlignment, badUnmovable error
	if annotations[tutorialAnnotation] == tutorialValue {
		w.alignment = "best-effort"
	}
	if text := strings.TrimSpace(annotations[AlignmentAnnotation]); slices.Contains(alignments, text) {
		w.alignment = text
	} else if text != "" {
		badAlignment = badAnnotation(AlignmentAnnotation, text, "one of "+strings.Join(alignments, ", "))
	}
	if text := strings.TrimSpace(annotations[UnmovableAnnotation]); text != "" {
		unmovable, ok := parseBool(text)
		w.unmovable = unmovable
		if !ok {
			badUnmovable = badAnnotation(UnmovableAnnotation, text, "true or false")
		}
	}
	return w, cmp.Or(badAlignment, badUnmovable)
}

// TimeLimit returns the time limit that annotations give, or zero.
func TimeLimit(annotations map[string]string) (time.Duration, error) {
	text := strings.TrimSpace(annotations[TimeLimitAnnotation])
	if text == "" {
		return 0, nil
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit < time.Second || limit > 365*24*time.Hour {
		return 0, badAnnotation(TimeLimitAnnotation, text, "a time from a second to a year, such as 90m or 48h")
	}
	return limit, nil
}
