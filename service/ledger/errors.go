package ledger

import (
	"errors"
	"fmt"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/place"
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
)

type reasoned interface {
	error
	reason() Reason
}

// ReasonOf returns the reason for one of this package's errors. It is empty for
// any other: bad input (see package fleet), a context's error, or a fault.
func ReasonOf(err error) Reason {
	if e, ok := errors.AsType[reasoned](err); ok {
		return e.reason()
	}
	return ""
}

// Error is a refusal that needs no more than a reason and a message.
type Error struct {
	Reason  Reason
	Message string
	// Revision is where a slow watcher resumes, or for ReasonCompacted the oldest kept.
	Revision int64
}

func (e *Error) Error() string  { return e.Message }
func (e *Error) reason() Reason { return e.Reason }

func refuse(reason Reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// NoFitError reports that there is no room, or that the search gave up.
type NoFitError struct {
	*place.NoFit
	// Revision is the one that the answer holds for.
	Revision int64
	Warnings []string
}

// Unwrap returns the solver's explanation.
func (e *NoFitError) Unwrap() error { return e.NoFit }

func (e *NoFitError) reason() Reason {
	if e.GaveUp {
		return ReasonSearchLimit
	}
	return ReasonNoFit
}

// QuotaError reports that a namespace would exceed its cap on a resource.
type QuotaError struct {
	Namespace, Resource string
	// Need is what the change would add to Used.
	Need, Used, Hard int64
}

func (e *QuotaError) Error() string {
	return fmt.Sprintf("needs %s, but namespace %s already holds %s of its quota of %s",
		fleet.Describe(e.Resource, e.Need), e.Namespace,
		fleet.RoundQuantity(e.Resource, e.Used), fleet.RoundQuantity(e.Resource, e.Hard))
}

func (*QuotaError) reason() Reason { return ReasonQuotaExceeded }
