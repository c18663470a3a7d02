package output

import (
	"fmt"
	"io"
	"time"
)

// Progress tells of long work: on a terminal in one line that is rewritten,
// and in a log by a line now and then. Work that ends quickly shows nothing.
type Progress struct {
	w        io.Writer
	terminal bool
	interval time.Duration
	last     time.Time
	drawn    bool
}

// NewProgress returns a Progress that writes to w.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{w: w, terminal: IsTerminal(w), interval: 5 * time.Second, last: time.Now()}
	if p.terminal {
		p.interval = 100 * time.Millisecond
	}
	return p
}

// Show reports how far the work is, unless it did so a moment ago.
func (p *Progress) Show(format string, args ...any) {
	if time.Since(p.last) < p.interval {
		return
	}
	p.Clear()
	p.last, p.drawn = time.Now(), p.terminal
	fmt.Fprintf(p.w, format, args...)
	if !p.terminal {
		fmt.Fprintln(p.w)
	}
}

// Clear makes way for other output.
func (p *Progress) Clear() {
	if p.drawn {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.drawn = false
	}
}
