package ledger

import (
	"errors"
	"fmt"
	"time"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/place"
	"github.com/topoplace/topoplace/service/quota"
)

// Reason is the word by which the API reports an error.
type Reason string

// The reasons, spelt as in the API.
const (
	ReasonNoFit          Reason = "NO_FIT"
	ReasonSearchLimit    Reason = "SEARCH_LIMIT"
	ReasonQuotaExceeded  Reason = "QUOTA_EXCEEDED"
	ReasonOverloaded     Reason = "OVERLOADED"
	ReasonNotFound       Reason = "NOT_FOUND"
	ReasonNameTaken      Reason = "NAME_TAKEN"
	ReasonHoldExpired    Reason = "HOLD_EXPIRED"
	ReasonEnded          Reason = "ENDED"
	ReasonGuardMismatch  Reason = "GUARD_MISMATCH"
	ReasonNodeInUse      Reason = "NODE_IN_USE"
	ReasonCompacted      Reason = "COMPACTED"
	ReasonWrongEpoch     Reason = "WRONG_EPOCH"
	ReasonSlowWatcher    Reason = "SLOW_WATCHER"
	ReasonOutcomeUnknown Reason = "OUTCOME_UNKNOWN"
	ReasonNotReady       Reason = "NOT_READY"
	ReasonPaused         Reason = "PAUSED"
	ReasonWaiting        Reason = "WAITING"
	ReasonLineFull       Reason = "LINE_FULL"
)

// ReasonOf returns the reason for a refusal by the ledger, or by the packages
// around it. It is empty for any other error: bad input (see package fleet), a
// context's error, or a fault.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Reason
	}
	if e, ok := errors.AsType[*place.NoFit](err); ok {
		if e.GaveUp {
			return ReasonSearchLimit
		}
		return ReasonNoFit
	}
	if e, ok := errors.AsType[*EndedError](err); ok {
		if e.Reservation.State == fleet.Expired {
			return ReasonHoldExpired
		}
		return ReasonEnded
	}
	if _, ok := errors.AsType[*quota.ExceededError](err); ok {
		return ReasonQuotaExceeded
	}
	if _, ok := errors.AsType[*journal.CompactedError](err); ok {
		return ReasonCompacted
	}
	return ""
}

// Error is a refusal that needs no more than a reason and a message.
type Error struct {
	Reason  Reason
	Message string
	// Revision is where a slow watcher resumes.
	Revision int64
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an Error with a formatted message.
func Errorf(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// EndedError refuses a call on a reservation that has ended.
type EndedError struct {
	// Reservation is as it ended.
	Reservation *fleet.Reservation
}

func (e *EndedError) Error() string {
	r := e.Reservation
	when := r.Ended.UTC().Format(time.RFC3339)
	if r.State == fleet.Expired {
		return fmt.Sprintf("the hold %s expired at %s", r.Key, when)
	}
	return fmt.Sprintf("reservation %s was %s at %s", r.Key, r.State, when)
}

// NoSuchNode refuses a call on a node that is not in the fleet.
func NoSuchNode(name string) error { return Errorf(ReasonNotFound, "node %q is not known", name) }
