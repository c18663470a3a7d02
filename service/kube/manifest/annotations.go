package manifest

import (
	"cmp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// The annotations that a pod, or its controller, can carry.
const (
	// AlignmentAnnotation sets the members' alignment.
	AlignmentAnnotation = "topoplace/alignment"
	// UnmovableAnnotation, when "true", keeps the workload out of repacking plans.
	UnmovableAnnotation = "topoplace/unmovable"

	// Kubernetes gives this annotation no meaning, but tutorials use it.
	tutorialAnnotation = "topology.kubernetes.io/affinity"
	tutorialValue      = "prefer-single-numa-node"
)

var (
	ownAnnotations = []string{AlignmentAnnotation, UnmovableAnnotation}
	alignments     = []string{"none", "best-effort", "restricted", "single-socket", "single-numa-node"}
)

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
		badAlignment = fleet.Invalid("annotation "+AlignmentAnnotation, "%q is not one of %s", shorten(text), strings.Join(alignments, ", "))
	}
	if text := strings.TrimSpace(annotations[UnmovableAnnotation]); text != "" {
		unmovable, ok := parseBool(text)
		w.unmovable = unmovable
		if !ok {
			badUnmovable = fleet.Invalid("annotation "+UnmovableAnnotation, "%q is not true or false", shorten(text))
		}
	}
	return w, cmp.Or(badAlignment, badUnmovable)
}
