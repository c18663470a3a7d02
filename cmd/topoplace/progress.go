package main

import (
	"fmt"
	"io"
	"time"
)

// progressLine tells of long work: on a terminal in one line that is rewritten,
// and in a log by a line now and then. Work that ends quickly shows nothing.
type progressLine struct {
	w        io.Writer
	terminal bool
	interval time.Duration
	last     time.Time
	drawn    bool
}

func newProgressLine(w io.Writer) *progressLine {
	p := &progressLine{w: w, terminal: isTerminal(w), interval: 5 * time.Second, last: time.Now()}
	if p.terminal {
		p.interval = 100 * time.Millisecond
	}
	return p
}

func (p *progressLine) show(format string, args ...any) {
	if time.Since(p.last) < p.interval {
		return
	}
	p.clear()
	p.last, p.drawn = time.Now(), p.terminal
	fmt.Fprintf(p.w, format, args...)
	if !p.terminal {
		fmt.Fprintln(p.w)
	}
}

// clear makes way for other output.
func (p *progressLine) clear() {
	if p.drawn {
		fmt.Fprint(p.w, "\r\x1b[K")
		p.drawn = false
	}
}
