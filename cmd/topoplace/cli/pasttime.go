package cli

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// PastTime is the value of a flag such as --since: an age, a day in this machine's zone, or a time. It is zero until set.
type PastTime struct{ time.Time }

func (t *PastTime) String() string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

// Type names the flag's value in --help.
func (t *PastTime) Type() string { return "time" }

// Set reads the flag.
func (t *PastTime) Set(text string) error {
	if age, err := time.ParseDuration(text); err == nil && age > 0 {
		t.Time = time.Now().Add(-age)
		return nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		t.Time = time.Now().AddDate(0, 0, -int(days))
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly, time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if when, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			t.Time = when
			return nil
		}
	}
	return errors.New("give an age such as 36h or 7d, a day such as 2026-11-01, or a time such as 2026-11-01T08:00:00Z")
}
