package ledger

import "time"

// On a fast disk a commit costs as much CPU as a few requests, however little it carries.
// So once concurrent writers have had busyWriters turns in a paceInterval, the rest share one commit at its end.
const (
	paceInterval = 2 * time.Millisecond
	busyWriters  = 8
)

// A pacer spaces commits out under load. A lone writer never waits for it.
type pacer struct {
	began time.Time
	// writers counts the turns that have shared a commit since the interval began.
	writers int
}

// committed notes a commit that started at a time, with the changes of so many turns.
func (p *pacer) committed(start time.Time, writers int) {
	if start.Sub(p.began) >= paceInterval {
		*p = pacer{began: start}
	}
	if writers > 1 {
		p.writers += writers
	}
}

// delay returns how long the next commit should wait.
func (p *pacer) delay(now time.Time) time.Duration {
	if p.writers < busyWriters {
		return 0
	}
	return max(0, paceInterval-now.Sub(p.began))
}
