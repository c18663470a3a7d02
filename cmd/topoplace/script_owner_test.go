package main

import (
	"context"
	"regexp"
	"sync"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// scriptObey plays every reservation's owner for the rest of a script. It moves evicted work, or else releases
// it, in order of name. It starts with the next change to the ledger, so that the command which makes that sees it all.
func scriptObey(ts *testscript.TestScript, _ bool, _ []string) {
	s := ts.Value(scriptServer{}).(*servertest.Server)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	ts.Defer(func() {
		cancel()
		running.Wait()
	})
	before, err := s.Client.GetStatus(ctx, &pb.GetStatusRequest{})
	ts.Check(err)
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			list, _ := s.Client.AllReservations(ctx, &pb.ListReservationsRequest{}) // It fails only as the script ends.
			for _, r := range list.GetReservations() {
				if r.GetEviction() == nil || list.GetRevision() == before.GetRevision() {
					continue
				}
				if _, err := s.Client.Resize(ctx, &pb.ResizeRequest{Name: r.GetName(), ReplaceEvicted: true}); err != nil {
					_, _ = s.Client.Release(ctx, &pb.ReleaseRequest{Name: r.GetName()}) // The script sees whether it worked.
				}
			}
		}
	})
}

func scriptCapture(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], regexp.MustCompile(args[1]).FindString(ts.ReadFile("stdout")))
}
