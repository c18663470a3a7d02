package main

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const clients = 64

// A step is one client's turn. It returns how many calls it made.
type step func(ctx context.Context, r *rand.Rand) (calls int, err error)

// A sample is the calls made in a stretch of time, and the server's CPU time for them.
type sample struct {
	calls        int64
	elapsed, cpu time.Duration
}

func (s sample) rate() float64 { return float64(s.calls) / s.elapsed.Seconds() }

func (s sample) cpuPerCall() time.Duration { return s.cpu / time.Duration(max(1, s.calls)) }

func (s sample) plus(other sample) sample {
	return sample{s.calls + other.calls, s.elapsed + other.elapsed, s.cpu + other.cpu}
}

var seeds atomic.Uint64

// drive has so many clients each repeat a step for as long as more says so.
func drive(ctx context.Context, server *process, clients int, more func() bool, do step) (sample, error) {
	var calls atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	start, cpuBefore := time.Now(), server.cpu()
	for range clients {
		r := rand.New(rand.NewPCG(seeds.Add(1), 0))
		group.Go(func() error {
			for more() {
				made, err := do(ctx, r)
				if err != nil {
					return err
				}
				calls.Add(int64(made))
			}
			return nil
		})
	}
	err := group.Wait()
	return sample{calls.Load(), time.Since(start), server.cpu() - cpuBefore}, err
}

func lasting(d time.Duration) func() bool {
	end := time.Now().Add(d)
	return func() bool { return time.Now().Before(end) }
}

func times(n int) func() bool {
	var taken atomic.Int64
	return func() bool { return taken.Add(1) <= int64(n) }
}

// each runs do once for every number below n.
func each(ctx context.Context, server *process, clients, n int, do func(ctx context.Context, i int) error) (sample, error) {
	var next atomic.Int64
	return drive(ctx, server, clients, times(n), func(ctx context.Context, _ *rand.Rand) (int, error) {
		return 1, do(ctx, int(next.Add(1))-1)
	})
}
