package agent

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// Probes serves /healthz, which fails once one of the agent's loops has got stuck, and /readyz, which
// fails while the node is not being reported. A server that is away is no reason to restart the agent.
type Probes struct {
	mu sync.Mutex
	// due has, for each loop, the time by which it should have turned again.
	due      map[string]time.Time
	reported bool
}

// stuckAfter is how late a loop may be. It is well above the time-outs of all that a loop calls.
const stuckAfter = 3 * time.Minute

func (p *Probes) turned(loop string, interval time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.due == nil {
		p.due = map[string]time.Time{}
	}
	p.due[loop] = time.Now().Add(interval + stuckAfter)
}

func (p *Probes) recordReport(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reported = err == nil
}

func (p *Probes) health() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for loop, due := range p.due {
		if time.Now().After(due) {
			return fmt.Errorf("%s is stuck", loop)
		}
	}
	return nil
}

// readiness keeps the cause to the log, since anyone may ask.
func (p *Probes) readiness() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.reported {
		return errors.New("the node is not being reported; the agent's log says why")
	}
	return nil
}

// Handler returns the two routes.
func (p *Probes) Handler() http.Handler {
	mux := http.NewServeMux()
	for route, check := range map[string]func() error{"GET /healthz": p.health, "GET /readyz": p.readiness} {
		mux.HandleFunc(route, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			_, _ = fmt.Fprintln(w, "ok") // A prober that has gone needs no answer.
		})
	}
	return mux
}
