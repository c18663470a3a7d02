package ledger

import (
	"slices"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
)

const keptRefusals = 64

// refusalLog has the latest refusal of each of the last few names, oldest first.
type refusalLog struct {
	mu     sync.Mutex
	recent []Refusal
}

// noteRefusal ignores errors other than want of room or quota.
func (l *Ledger) noteRefusal(by Caller, key fleet.Key, w *fleet.Workload, err error) {
	if reason := ReasonOf(err); reason != ReasonNoFit && reason != ReasonSearchLimit && reason != ReasonQuotaExceeded {
		return
	}
	refusal := Refusal{Key: key, Time: time.Now(), Actor: by.Name, Workload: w, Err: err}
	l.options.OnRefusal(refusal)
	log := &l.refusals
	log.mu.Lock()
	defer log.mu.Unlock()
	// A caller that waits for room asks again and again, and must not push the others out.
	log.recent = append(slices.DeleteFunc(log.recent, func(r Refusal) bool { return r.Key == key }), refusal)
	log.recent = log.recent[max(0, len(log.recent)-keptRefusals):]
}

// RecentRefusals returns the last few, newest first and one for each name. They are not stored.
func (l *Ledger) RecentRefusals() []Refusal {
	l.refusals.mu.Lock()
	defer l.refusals.mu.Unlock()
	recent := slices.Clone(l.refusals.recent)
	slices.Reverse(recent)
	return recent
}
