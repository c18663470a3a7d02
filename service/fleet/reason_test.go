package fleet_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/fleet"
)

func TestReasonText(t *testing.T) {
	own, foreign := fleet.Key{Namespace: "own", Name: "job"}, fleet.Key{Namespace: "lab", Name: "secret"}
	visible := func(namespace string) bool { return namespace == "own" }
	for want, reason := range map[string]fleet.Reason{
		`CPUs 0-1 are also held by reservation "own/job"`:              {Code: fleet.ReasonCPUConflict, Args: []string{"0-1"}, Other: own},
		"CPUs 0-1 are also held by a reservation in another namespace": {Code: fleet.ReasonCPUConflict, Args: []string{"0-1"}, Other: foreign},
		"device {other} is gone":                                       {Code: fleet.ReasonDeviceGone, Args: []string{"{other}"}, Other: own},
		"FROM_A_LATER_RELEASE x":                                       {Code: "FROM_A_LATER_RELEASE", Args: []string{"x"}, Other: foreign},

		`the place differs if reservation "own/job" is past its init containers by then`: {Code: fleet.ReasonMovedIfStarted, Args: []string{"2"}, Other: own},

		"the kubelet is expected to reject it: OutOfcpu, full":                                                  {Code: fleet.ReasonKubeletRejects, Args: []string{"OutOfcpu", "full"}},
		"the kubelet is expected to reject it: OutOfcpu, full (in the way: a reservation in another namespace)": {Code: fleet.ReasonKubeletRejects, Args: []string{"OutOfcpu", "full"}, Other: foreign},
	} {
		if got := reason.Text(visible); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	counted := fleet.Reason{Code: fleet.ReasonMovedIfStarted, Args: []string{"2"}, Other: own}
	if got, want := counted.Text(nil), `the place differs if reservation "own/job" (and 2 more) is past its init containers by then`; got != want {
		t.Errorf("for a reader of every namespace: got %q, want %q", got, want)
	}
}
