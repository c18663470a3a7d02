// Command go shows the two things that a scheduler does with topoplace.
//
//	go run ./docs/examples/go 127.0.0.1:7410 reserve NAME
//	go run ./docs/examples/go 127.0.0.1:7410 watch
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	mathrand "math/rand/v2"
	"os"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	watching := len(args) == 2 && args[1] == "watch"
	if !watching && (len(args) != 3 || args[1] != "reserve") {
		return fmt.Errorf("want ADDRESS reserve NAME, or ADDRESS watch, but got %q", args)
	}
	conn, err := grpc.NewClient(args[0], grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	s := &scheduler{pb.NewPlacementServiceClient(conn), out}
	if watching {
		return s.follow(ctx)
	}
	return s.reserve(ctx, args[2])
}

type scheduler struct {
	api pb.PlacementServiceClient
	out io.Writer
}

// reserve waits in line for a hold. Either expires if the scheduler dies before it has started the work.
func (s *scheduler) reserve(ctx context.Context, name string) error {
	request := &pb.ReserveRequest{
		Name: name, Ttl: durationpb.New(time.Minute), Wait: true, Labels: map[string]string{"scheduler": "example"},
		RequestId: rand.Text(), // The same on every try, so a lost answer allocates nothing twice.
		Workload:  &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "2", "memory": "1Gi"}}}},
	}
	hold, err := retry(ctx, s.out, s.api.Reserve, request)
	if w := hold.GetWaiting(); w != nil {
		fmt.Fprintf(s.out, "waiting: number %d in line: %s\n", w.GetPosition(), w.GetMessage())
	}
	// Renew keeps its place, and answers with the grant. A scheduler with many requests would hear of that from its watch.
	for try := 0; hold.GetWaiting() != nil; try++ {
		pause(ctx, try)
		hold, err = retry(ctx, s.out, s.api.Renew, &pb.RenewRequest{Name: name, Uid: hold.GetUid()})
	}
	if err != nil {
		return err
	}
	s.start(hold)
	// The uid keeps a late retry from confirming a successor of the same name.
	_, err = retry(ctx, s.out, s.api.Confirm, &pb.ConfirmRequest{Name: name, Uid: hold.GetUid()})
	return err
}

func (s *scheduler) start(r *pb.Reservation) {
	for _, m := range r.GetMembers() {
		fmt.Fprintf(s.out, "start %s on %s, CPUs %s\n", r.GetName(), m.GetNode(), m.GetCpus())
	}
}

// follow lists the reservations, then watches from the list's revision, and obeys the evictions of its own.
func (s *scheduler) follow(ctx context.Context) error {
	watch := &pb.WatchRequest{Kinds: []string{"reservation"}}
	for try := 0; ; try++ {
		var err error
		if watch.FromRevision == nil {
			err = s.list(ctx, watch)
		}
		if err == nil {
			try, err = 0, s.watch(ctx, watch)
		}
		switch {
		case status.Code(err) == codes.OutOfRange: // The revision is gone, or the store was restored.
			watch.FromRevision = nil
		case !curable(err):
			return err
		}
		pause(ctx, try)
	}
}

// list leaves in watch the point from which to go on.
func (s *scheduler) list(ctx context.Context, watch *pb.WatchRequest) error {
	for request := (&pb.ListReservationsRequest{}); ; {
		page, err := s.api.ListReservations(ctx, request)
		if err != nil {
			return err
		}
		for _, r := range page.GetReservations() {
			fmt.Fprintln(s.out, "listed", r.GetName(), r.GetState())
			if err := s.obey(ctx, r); err != nil {
				return err
			}
		}
		if request.PageToken = page.GetNextPageToken(); request.PageToken == "" {
			watch.FromRevision, watch.Epoch = new(page.GetRevision()), page.GetEpoch()
			return nil
		}
	}
}

func (s *scheduler) watch(ctx context.Context, watch *pb.WatchRequest) error {
	events, err := s.api.Watch(ctx, watch)
	for err == nil {
		var event *pb.Event
		if event, err = events.Recv(); err == nil {
			watch.FromRevision = new(event.GetRevision()) // Bookmarks move it on too.
		}
		if r := event.GetReservation(); r != nil {
			fmt.Fprintln(s.out, event.GetCause(), r.GetName(), r.GetState())
			err = s.obey(ctx, r)
		}
	}
	return err
}

// obey stops the work of a reservation that is asked to leave, and starts it elsewhere if that will do. Nothing is freed before.
func (s *scheduler) obey(ctx context.Context, r *pb.Reservation) error {
	if r.GetEviction() == nil || r.GetEndTime() != nil || r.GetLabels()["scheduler"] != "example" {
		return nil
	}
	fmt.Fprintln(s.out, "stop", r.GetName(), r.GetEviction().GetReason())
	if reason := r.GetEviction().GetReason(); reason == "drained" || reason == "moved" {
		// A gang would stop only the eviction's members. If they have no other place, all of it ends.
		moved, err := retry(ctx, s.out, s.api.Resize, &pb.ResizeRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid(), ReplaceEvicted: true})
		if err == nil {
			s.start(moved)
			return nil
		}
	}
	_, err := retry(ctx, s.out, s.api.Release, &pb.ReleaseRequest{Namespace: r.GetNamespace(), Name: r.GetName(), Uid: r.GetUid()})
	return err
}

// retry repeats one request until the server answers.
func retry[In, Out any](ctx context.Context, out io.Writer, call func(context.Context, In, ...grpc.CallOption) (Out, error), request In) (Out, error) {
	for try := 0; ; try++ {
		bounded, cancel := context.WithTimeout(ctx, 30*time.Second)
		answer, err := call(bounded, request)
		cancel()
		if !curable(err) || ctx.Err() != nil {
			return answer, err
		}
		fmt.Fprintln(out, "retrying:", status.Convert(err).Message())
		pause(ctx, try)
	}
}

// curable reports whether waiting may help.
func curable(err error) bool {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			switch info.GetReason() {
			case "OVERLOADED", "SLOW_WATCHER":
				return true
			}
		}
	}
	return status.Code(err) == codes.Unavailable || status.Code(err) == codes.DeadlineExceeded
}

// pause backs off, at random so that callers do not all return together.
func pause(ctx context.Context, try int) {
	select {
	case <-ctx.Done():
	case <-time.After(mathrand.N(100 * time.Millisecond << min(try, 5))):
	}
}
