package fleet_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

func TestConcealLeavesNoPartOfAName(t *testing.T) {
	own := fleet.Key{Namespace: "own", Name: "job"}.Mention()
	for _, name := range []string{"job", "two words", `a" and \`, "größe"} {
		text := own + " waits for " + fleet.Key{Namespace: "other", Name: name}.Mention() + ` and "nvidia.com/gpu"`
		got := fleet.Conceal(text, func(namespace string) bool { return namespace == "own" })
		if want := own + ` waits for a reservation in another namespace and "nvidia.com/gpu"`; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
