package kube

import (
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/service/fleet"
)

type kind int

const (
	nodeKind kind = iota
	namespaceKind
	podKind
)

// change names an object whose state the ledger may lack.
type change struct {
	kind kind
	fleet.Key
	// uid tells a pod from its successor of the same name.
	uid string
}

func changeOf(pod *corev1.Pod) change {
	return change{kind: podKind, Key: keyOf(pod), uid: string(pod.UID)}
}

// backlog is a queue without repeats. Unlike a workqueue it is read in
// batches, which share a commit.
type backlog struct {
	mu     sync.Mutex
	order  []change
	queued map[change]bool
	// filled has a token after each add.
	filled chan struct{}
}

func newBacklog() *backlog {
	return &backlog{queued: map[change]bool{}, filled: make(chan struct{}, 1)}
}

func (b *backlog) add(c change) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.queued[c] {
		b.queued[c], b.order = true, append(b.order, c)
	}
	select {
	case b.filled <- struct{}{}:
	default:
	}
}

// takeAll empties the backlog.
func (b *backlog) takeAll() []change {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := b.order
	b.order, b.queued = nil, map[change]bool{}
	return all
}
