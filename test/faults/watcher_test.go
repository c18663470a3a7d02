//go:build e2e

package faults

import (
	"context"
	"fmt"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
)

// overlap is how many revisions a new watch reads again, to see that they survived the fault.
const overlap = 64

// watch follows every change, through one server after another.
func (r *run) watch() {
	for turn := 0; r.ctx.Err() == nil; turn++ {
		if err := r.watchThrough(r.servers[turn%len(r.servers)].client); !passing(err) {
			r.fail(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (r *run) watchThrough(server *client.Client) error {
	ctx, cancel := context.WithCancel(r.ctx)
	defer cancel()
	// A frozen server says nothing.
	silence := time.AfterFunc(callTimeout, cancel)
	defer silence.Stop()
	watched, _ := r.history.progress()
	at := max(0, watched-overlap)
	stream, err := server.Watch(ctx, &pb.WatchRequest{FromRevision: new(at), IncludeWaiting: true})
	if err != nil {
		return err
	}
	for {
		e, err := stream.Recv()
		switch silence.Reset(callTimeout); {
		case client.ErrorReason(err) == pb.ErrorReason_COMPACTED:
			return fmt.Errorf("%w: %w", errLost, err)
		case err != nil:
			return err
		case e.GetType() == "bookmark" && e.GetRevision() == at:
			continue
		}
		if err := r.history.watched(at, e.GetRevision(), r.changeOf(e), r.clock()); err != nil {
			return err
		}
		at++
	}
}

func (r *run) changeOf(e *pb.Event) change {
	changed := e.GetReservation()
	switch {
	case changed == nil:
		return change{}
	case changed.GetNamespace() == lineNamespace:
		return change{job: jobOf(changed)}
	}
	return change{cause: e.GetCause(), booking: bookingOf(changed), attempt: changed.GetAnnotations()["attempt"], made: e.GetTime().AsTime().Sub(r.began)}
}
