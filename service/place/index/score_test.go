package index

import (
	"os"
	"regexp"
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

func TestUncertainAllocationsArePenalized(t *testing.T) {
	for certainty, want := range map[fleet.Certainty]int{
		fleet.CertaintyExact: 0, fleet.CertaintyTotals: 0, fleet.CertaintyTiming: worst, fleet.CertaintyDeviceChoice: worst,
	} {
		if got := certaintyPenalty(&fleet.Allocation{Certainty: certainty}); got != want {
			t.Errorf("%s: got %d, want %d", certainty, got, want)
		}
	}
}

// A cause that a key cannot hold would be counted as another.
func TestEveryCauseInPackageFleetHasAKeyAndAPhrase(t *testing.T) {
	source, err := os.ReadFile("../../fleet/refusal.go")
	declared := regexp.MustCompile(`\sCause = "(\w+)"`).FindAllSubmatch(source, -1)
	if err != nil || len(declared) < len(causes) {
		t.Fatalf("found %d causes: %v", len(declared), err)
	}
	for _, match := range declared {
		cause := fleet.Cause(match[1])
		if got := refusalKey(stageSolver, causeCode(cause), noResource, 0).cause(); got != cause || (CauseCount{Cause: cause}).Phrase() == "" {
			t.Errorf("%s is counted as %s, or has no phrase", cause, got)
		}
	}
}
