package extender

import (
	"context"
	"sync"
	"time"

	"github.com/topoplace/topoplace/service/kube/steer"
)

const (
	// costlyOffer is the number of nodes from which the scheduler's looking at all of them costs much more than a nomination.
	costlyOffer = 500
	// burstGap is the longest time between two pods of a burst.
	burstGap = 50 * time.Millisecond
	// longestPause is what a pod can lose to the pacer.
	longestPause = 500 * time.Millisecond
	// Pauses go on while nominatedPerPause pods follow each. Otherwise they do not pay, and there is one in futileInterval.
	nominatedPerPause, futileInterval = 8, 2 * time.Second
)

// A pacer keeps the scheduler behind the nominations during a burst.
//
// The scheduler hears of a pod as soon as we do. While it keeps up, it looks at
// every node for every pod, and takes the CPU that the nominations need to get ahead.
type pacer struct {
	mu        sync.Mutex
	paused    time.Time
	nominated int
}

// nominations says how the nominations stand.
type nominations interface {
	// LastArrival returns when a pod that may get one was last made.
	LastArrival() time.Time
	// QueuedNominations counts those that are decided and not yet written.
	QueuedNominations() int
}

// pause holds back the answer for a pod that came without a nomination, while nominations are being written or more pods are arriving.
func (p *pacer) pause(ctx context.Context, offered int, outcome steer.Outcome, n nominations) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if offered == 1 {
		p.nominated++
	}
	if offered < costlyOffer || outcome == steer.Passed {
		return
	}
	arrivalsPay := p.nominated >= nominatedPerPause || time.Since(p.paused) >= futileInterval
	behind := func() bool { return n.QueuedNominations() > 0 || arrivalsPay && time.Since(n.LastArrival()) < burstGap }
	for began := time.Now(); behind() && time.Since(began) < longestPause && ctx.Err() == nil; {
		time.Sleep(burstGap / 2)
		p.paused, p.nominated = time.Now(), 0
	}
}
