package main

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const (
	dashboards = 20
	// The pages are opened over this time, and each then refreshes as the server asks, like a browser.
	dashboardOpening  = 2 * time.Second
	heartbeatInterval = 10 * time.Second
	// choreInterval is the pause between one backup or plan and the next.
	choreInterval = time.Second
)

var dashboardPages = []string{"/", "/map", "/reservations", "/nodes/" + nodeName(0)}

// chores counts the other work that was finished.
type chores struct {
	backups, plans, pages, heartbeats atomic.Int64
}

// measureBusy measures churn while backups, repacking plans, dashboards and every node's heartbeats run.
func (b *bench) measureBusy(ctx context.Context, duration time.Duration, done *chores) (sample, error) {
	background, stop := context.WithCancel(ctx)
	defer stop()
	var group errgroup.Group
	repeat := func(delay, pause time.Duration, chore func(context.Context) error) {
		group.Go(func() error {
			for wait := delay; ; wait = pause {
				select {
				case <-background.Done():
					return nil
				case <-time.After(wait):
				}
				if err := chore(background); err != nil && background.Err() == nil {
					return err
				}
			}
		})
	}
	repeat(0, choreInterval, func(ctx context.Context) error { return counted(&done.backups, b.backup(ctx)) })
	repeat(0, choreInterval, func(ctx context.Context) error { return counted(&done.plans, b.plan(ctx)) })
	for i := range dashboards {
		repeat(dashboardOpening*time.Duration(i)/dashboards, 0, func(ctx context.Context) error {
			return b.view(ctx, dashboardPages[i%len(dashboardPages)], &done.pages)
		})
	}
	for i := range b.nodes {
		repeat(heartbeatInterval*time.Duration(i)/time.Duration(b.nodes), heartbeatInterval, func(ctx context.Context) error {
			_, err := b.client.Heartbeat(ctx, &pb.HeartbeatRequest{Name: nodeName(i), BootId: bootID})
			return counted(&done.heartbeats, err)
		})
	}
	s, err := b.driveProfiled(ctx, "busy", duration, b.churning(b.jobs.mixed))
	stop()
	return s, errors.Join(err, group.Wait())
}

func counted(done *atomic.Int64, err error) error {
	if err == nil {
		done.Add(1)
	}
	return err
}

// view reads a page, and returns when it is due again.
func (b *bench) view(ctx context.Context, path string, done *atomic.Int64) error {
	header, err := b.get(ctx, path, io.Discard)
	if counted(done, err) != nil {
		return err
	}
	rest, err := time.ParseDuration(header.Get("Topoplace-Refresh-Ms") + "ms")
	select {
	case <-ctx.Done():
	case <-time.After(rest):
	}
	return err
}

func (b *bench) backup(ctx context.Context) error {
	stream, err := b.client.Backup(ctx, &pb.BackupRequest{})
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// plan asks for three more 4-GPU slots than there are.
func (b *bench) plan(ctx context.Context) error {
	w := job{shape: shape{cpus: 16, mib: 64 << 10, gpus: 4, alignment: "single-numa-node"}}.workload()
	now, err := b.client.GetCapacity(ctx, &pb.GetCapacityRequest{Workload: w})
	if err != nil {
		return err
	}
	_, err = b.client.PlanRepack(ctx, &pb.PlanRepackRequest{Workload: w, Slots: now.GetSlots() + 3})
	return err
}
