package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// lifetime collects the parts that were started, to stop them in the opposite order.
type lifetime struct {
	// fail is told of a part that stops by itself.
	fail context.CancelCauseFunc
	undo []func() error
}

func (l *lifetime) onStop(undo func() error) { l.undo = append(l.undo, undo) }

func (l *lifetime) unwind() (err error) {
	for _, undo := range slices.Backward(l.undo) {
		err = errors.Join(err, undo())
	}
	return err
}

// spawn runs work until the steps that came after it have been undone.
func (l *lifetime) spawn(name string, work func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := work(ctx); err != nil && ctx.Err() == nil {
			l.fail(fmt.Errorf("%s: %w", name, err))
		}
	})
	l.onStop(func() error {
		cancel()
		running.Wait()
		return nil
	})
}
