package main

import (
	"context"
	"fmt"
	"log"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

const waitingShapes = 200

// waiting is what is measured with a long line.
type waiting struct {
	// joining is the calls that made the line. churn is beside it, and quiet before and after.
	joining, churn, quiet sample
	// left counts the requests that still waited at the end.
	left int
	// grant is the longest time from a Release until the waiter for its room was seen to be granted.
	grant time.Duration
}

// waiter returns a gang that a rack holds when it is empty, but not when it is as full as the benchmark keeps it.
func waiter(i int) *pb.ReserveRequest {
	kind := i % waitingShapes
	w := job{shape: shape{cpus: 48 + kind%10, mib: 16 << 10, alignment: "best-effort"}}.workload()
	w.Groups[0].Count, w.Groups[0].Within = new(int32(21+kind/10)), []*pb.Within{{TopologyKey: rackLabel, Required: true}}
	return &pb.ReserveRequest{Namespace: teamName(kind % teams), Name: fmt.Sprint("waiter-", i), Workload: w, Wait: true}
}

func (b *bench) measureWaiting(ctx context.Context, waiters int, duration time.Duration, w *waiting) (err error) {
	quiet := func() error {
		s, err := drive(ctx, b.server, clients, lasting(duration/2), b.churning(b.jobs.mixed))
		w.quiet = w.quiet.plus(s)
		return err
	}
	if err := quiet(); err != nil {
		return err
	}
	log.Printf("measuring churn beside %d waiters", waiters)
	w.joining, err = each(ctx, b.server, clients, waiters, func(ctx context.Context, i int) error {
		_, err := b.client.Reserve(ctx, waiter(i))
		return err
	})
	if err != nil {
		return err
	}
	w.churn, err = b.driveProfiled(ctx, "waiting", duration, b.churning(b.jobs.mixed))
	if err != nil {
		return err
	}
	for range 50 {
		took, err := b.timeGrant(ctx)
		if err != nil {
			return err
		}
		w.grant = max(w.grant, took)
	}
	line, err := b.client.AllReservations(ctx, &pb.ListReservationsRequest{OnlyWaiting: true})
	if err != nil {
		return err
	}
	w.left = len(line.GetReservations())
	// The last go first, so that few start on the way.
	if _, err := each(ctx, b.server, clients, waiters, func(ctx context.Context, i int) error {
		r := waiter(waiters - 1 - i)
		_, err := b.client.Release(ctx, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName()})
		return err
	}); err != nil {
		return err
	}
	return quiet()
}

// timeGrant has a request wait for a host port behind all others, and times its grant from the release of that port.
func (b *bench) timeGrant(ctx context.Context) (time.Duration, error) {
	w := &pb.Workload{Groups: []*pb.Group{{Containers: []*pb.Container{{Name: "main", Ports: []*pb.ContainerPort{{HostPort: 9}}}}}}}
	holder, err := b.client.Reserve(ctx, &pb.ReserveRequest{Name: "holder", Workload: w})
	if err != nil {
		return 0, err
	}
	next, err := b.client.Reserve(ctx, &pb.ReserveRequest{Name: "next", Workload: w, Wait: true, Nodes: []string{holder.GetMembers()[0].GetNode()}})
	began := time.Now()
	if err == nil {
		_, err = b.client.Release(ctx, &pb.ReleaseRequest{Name: "holder"})
	}
	for err == nil && next.GetState() == "waiting" {
		next, err = b.client.GetReservation(ctx, &pb.GetReservationRequest{Name: "next"})
	}
	took := time.Since(began)
	if err == nil {
		_, err = b.client.Release(ctx, &pb.ReleaseRequest{Name: "next"})
	}
	return took, err
}
