package scheduler

import (
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

const keptRefusals = 64

// Refusal is a Reserve or Resize that was turned down for want of room or quota.
type Refusal struct {
	fleet.Key
	Time     time.Time
	Actor    string
	Workload *fleet.Workload
	// Err is a *place.NoFit or a *quota.ExceededError.
	Err error
}

// refusalLog has the latest refusal of each of the last few names, so that
// a caller who keeps retrying does not push the others out.
type refusalLog struct{ *lru.Cache[fleet.Key, Refusal] }

func newRefusalLog() refusalLog {
	cache, _ := lru.New[fleet.Key, Refusal](keptRefusals) // The size is positive.
	return refusalLog{cache}
}

// noteOutcome remembers a refusal for want of room or quota, until a request for its name succeeds.
func (s *Scheduler) noteOutcome(by ledger.Caller, key fleet.Key, w *fleet.Workload, err error) {
	if err == nil {
		s.refusals.Remove(key)
		return
	}
	if reason := ledger.ReasonOf(err); reason != ledger.ReasonNoFit && reason != ledger.ReasonSearchLimit && reason != ledger.ReasonQuotaExceeded {
		return
	}
	refusal := Refusal{Key: key, Time: time.Now(), Actor: by.Name, Workload: w, Err: err}
	s.refusals.Add(key, refusal)
	if s.options.OnRefusal != nil {
		s.options.OnRefusal(refusal)
	}
}

// RecentRefusals returns the last few, newest first and one for each name. They are not stored.
func (s *Scheduler) RecentRefusals() []Refusal {
	recent := s.refusals.Values()
	slices.Reverse(recent)
	return recent
}
