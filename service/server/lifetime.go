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
	fail  context.CancelCauseFunc
	stops []func() error
}

func (l *lifetime) onStop(stop func() error) { l.stops = append(l.stops, stop) }

func (l *lifetime) stopAll() (err error) {
	for _, stop := range slices.Backward(l.stops) {
		err = errors.Join(err, stop())
	}
	return err
}

// spawn runs work in a goroutine. stopAll cancels it, in its turn, and waits for it.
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
