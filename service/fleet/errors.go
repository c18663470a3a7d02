package fleet

import (
	"errors"
	"fmt"
)

// FieldError reports bad input and names the field, as the API spells it.
type FieldError struct {
	Field   string
	Problem string
}

func (e *FieldError) Error() string {
	if e.Field == "" {
		return e.Problem
	}
	return e.Field + ": " + e.Problem
}

// Invalid returns a FieldError with a formatted problem.
func Invalid(field, format string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// Under places err below a parent field, so that nested validation yields a
// full path. It returns nil for nil, and leaves a LimitError its kind.
func Under(parent string, err error) error {
	if err == nil {
		return nil
	}
	if limit, ok := errors.AsType[*LimitError](err); ok {
		return &LimitError{What: joinPath(parent, limit.What), Got: limit.Got, Limit: limit.Limit}
	}
	if field, ok := errors.AsType[*FieldError](err); ok {
		return &FieldError{Field: joinPath(parent, field.Field), Problem: field.Problem}
	}
	return &FieldError{Field: parent, Problem: err.Error()}
}

func joinPath(parent, child string) string {
	if parent == "" || child == "" || child[0] == '[' {
		return parent + child
	}
	return parent + "." + child
}

// LimitError reports input that is well formed but larger than a stated limit.
type LimitError struct {
	What       string
	Got, Limit int64
}

func (e *LimitError) Error() string {
	return fmt.Sprintf("%s: %d is over the limit of %d", e.What, e.Got, e.Limit)
}

// CheckLimit returns a LimitError if got is over limit.
func CheckLimit(what string, got, limit int) error {
	if got > limit {
		return &LimitError{What: what, Got: int64(got), Limit: int64(limit)}
	}
	return nil
}
