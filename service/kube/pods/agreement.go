package pods

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

// Outcome says how what a kubelet did with a pod compares with the prediction.
type Outcome string

// The outcomes. The first four agree with the prediction, and the others drift from it.
const (
	// OutcomeExact is the predicted CPUs, memory nodes and devices.
	OutcomeExact Outcome = "exact"
	// OutcomeEquivalent is other CPUs or devices, as many on each NUMA node.
	OutcomeEquivalent Outcome = "equivalent"
	// OutcomeTiming differs from the prediction, but is what is predicted in
	// hindsight: other pods left or arrived before this one did.
	OutcomeTiming Outcome = "timing"
	// OutcomeRejectedAsPredicted needs a pod that was bound without a hold.
	OutcomeRejectedAsPredicted Outcome = "rejected_as_predicted"

	OutcomeElsewhere            Outcome = "elsewhere"
	OutcomeRejectedUnexpectedly Outcome = "rejected_unexpectedly"
	OutcomeAdmittedUnexpectedly Outcome = "admitted_unexpectedly"
)

// Outcomes lists them all.
var Outcomes = []Outcome{
	OutcomeExact, OutcomeEquivalent, OutcomeTiming, OutcomeRejectedAsPredicted,
	OutcomeElsewhere, OutcomeRejectedUnexpectedly, OutcomeAdmittedUnexpectedly,
}

// Agrees reports whether the prediction was right.
func (o Outcome) Agrees() bool {
	return o == OutcomeExact || o == OutcomeEquivalent || o == OutcomeTiming || o == OutcomeRejectedAsPredicted
}

// Agreement tells how predictions have fared since the ledger was opened.
type Agreement struct {
	Counts map[Outcome]int64
	// Recent has the latest drifts, newest first.
	Recent []Drift
}

// Drift is one pod for which a kubelet did not do as predicted.
type Drift struct {
	fleet.Key
	Node, Message string
	Time          time.Time
}

// Agreed counts the pods for which the prediction was right.
func (a Agreement) Agreed() int64 { return a.count(true) }

// Drifted counts the others.
func (a Agreement) Drifted() int64 { return a.count(false) }

func (a Agreement) count(agrees bool) (n int64) {
	for outcome, count := range a.Counts {
		if outcome.Agrees() == agrees {
			n += count
		}
	}
	return n
}

const recentDrifts = 20

// scorecard has a lock of its own, so that reading it never waits for a commit.
type scorecard struct {
	mu sync.Mutex
	Agreement
}

func (s *scorecard) record(outcome Outcome, drift Drift) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Counts == nil {
		s.Counts = map[Outcome]int64{}
	}
	s.Counts[outcome]++
	if !outcome.Agrees() {
		s.Recent = slices.Concat([]Drift{drift}, s.Recent[:min(len(s.Recent), recentDrifts-1)])
	}
}

func (s *scorecard) read() Agreement {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Agreement{Counts: maps.Clone(s.Counts), Recent: s.Recent}
}
