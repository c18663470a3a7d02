package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, try func() error) {
	t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func report(t *testing.T, c *client.Client, name string) {
	t.Helper()
	hardware := fleettest.Hardware("cpu=4 memory=8Gi")
	eventually(t, func() error {
		_, err := c.ReportNode(t.Context(), &pb.ReportNodeRequest{Name: name, Machine: convert.MachineProto(&hardware)})
		return err
	})
}

// awaitStatus waits until the server's answer has a value.
func awaitStatus(t *testing.T, c *client.Client, field func(*pb.GetStatusResponse) string, want string) {
	t.Helper()
	eventually(t, func() error {
		status, err := c.GetStatus(t.Context(), &pb.GetStatusRequest{})
		if got := field(status); got != want {
			return fmt.Errorf("got %q and error %w, want %q", got, err, want)
		}
		return nil
	})
}

func TestErrorsAreReadThroughWrapping(t *testing.T) {
	s := servertest.Start(t)
	report(t, s.Client, "n1")
	workload := &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "5"}}}}
	_, err := s.Client.Reserve(t.Context(), &pb.ReserveRequest{Name: "big", Workload: workload})
	err = fmt.Errorf("starting the job: %w", err)
	if client.ErrorReason(err) != pb.ErrorReason_NO_FIT || client.NoFit(err).GetNearest().GetName() != "n1" || client.Retryable(err) {
		t.Errorf("misread %v", err)
	}
	_, err = s.Client.Reserve(t.Context(), &pb.ReserveRequest{Name: "a/b", Workload: workload})
	if client.ErrorMetadata(err)["field"] != "name" || client.NoFit(err) != nil {
		t.Errorf("misread %v", err)
	}
	s.Stop()
	_, err = s.Client.GetStatus(t.Context(), &pb.GetStatusRequest{})
	if !client.Retryable(err) || client.ErrorReason(nil) != pb.ErrorReason_ERROR_REASON_UNSPECIFIED {
		t.Errorf("misread %v", err)
	}
}

func TestTheNextAddressTakesOver(t *testing.T) {
	named := func(name string) *servertest.Server {
		return servertest.Start(t, func(c *server.Config) { c.Version = name })
	}
	first, second := named("first"), named("second")
	second.Stop()
	c, err := client.Dial(client.Options{Server: first.GRPCAddr() + "," + second.GRPCAddr()})
	check(t, err)
	defer c.Close()
	awaitStatus(t, c, (*pb.GetStatusResponse).GetVersion, "first")
	second.Restart()
	first.Stop()
	awaitStatus(t, c, (*pb.GetStatusResponse).GetVersion, "second")
}

func TestAllPagesAreRead(t *testing.T) {
	s := servertest.Start(t)
	for _, name := range strings.Fields("e d c b a") {
		report(t, s.Client, name)
	}
	list, err := s.Client.AllNodes(t.Context(), &pb.ListNodesRequest{PageSize: 2})
	check(t, err)
	got := list.GetNextPageToken()
	for _, node := range list.GetNodes() {
		got += node.GetName()
	}
	if got != "abcde" {
		t.Errorf("got %q", got)
	}
}

func TestFollowResumesAfterARestart(t *testing.T) {
	s := servertest.Start(t)
	report(t, s.Client, "a")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	seen, breaks, done := "", 0, errors.New("done")
	err := s.Dial(client.Options{}).Follow(ctx, &pb.WatchRequest{FromRevision: new(int64(0))}, func(e *pb.Event) error {
		name := e.GetNode().GetName()
		seen += name
		switch name {
		case "a":
			s.Restart()
			report(t, s.Client, "b")
			report(t, s.Client, "c")
		case "c":
			return done
		}
		return nil
	}, func(error) { breaks++ })
	if !errors.Is(err, done) || seen != "abc" || breaks == 0 {
		t.Errorf("saw %q over %d breaks, and ended with %v", seen, breaks, err)
	}

	err = s.Client.Follow(ctx, &pb.WatchRequest{Epoch: "another"}, func(*pb.Event) error { return nil }, func(error) {})
	if client.ErrorReason(err) != pb.ErrorReason_WRONG_EPOCH {
		t.Errorf("in another epoch got %v", err)
	}
}

func TestCertificatesAreReadAgain(t *testing.T) {
	authority, err := certs.Open(t.TempDir())
	check(t, err)
	own, err := authority.Server(nil)
	check(t, err)
	s := servertest.Start(t, func(c *server.Config) {
		c.Access = access.Config{CertFile: own.CertFile, KeyFile: own.KeyFile, ClientCAFile: authority.CertFile}
	})
	options := client.Options{CAFile: authority.CertFile, CertFile: filepath.Join(t.TempDir(), "crt"), KeyFile: filepath.Join(t.TempDir(), "key")}
	become := func(name string) {
		pair, err := authority.Client(&access.Principal{Name: name, Role: access.Viewer})
		check(t, err)
		check(t, errors.Join(os.Rename(pair.CertFile, options.CertFile), os.Rename(pair.KeyFile, options.KeyFile)))
	}
	become("ann")
	c := s.Dial(options)
	awaitStatus(t, c, (*pb.GetStatusResponse).GetCaller, "ann")
	become("bob")
	s.Restart()
	awaitStatus(t, c, (*pb.GetStatusResponse).GetCaller, "bob")

	options.ServerName = "another.example"
	if _, err := s.Dial(options).GetStatus(t.Context(), &pb.GetStatusRequest{}); err == nil || !strings.Contains(err.Error(), "another.example") {
		t.Errorf("with the wrong server name got %v", err)
	}

	check(t, os.Remove(options.KeyFile))
	s.Restart()
	awaitStatus(t, c, (*pb.GetStatusResponse).GetCaller, "bob")
}

func TestTokenIsReadAgain(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		check(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	s := servertest.Start(t, func(c *server.Config) {
		c.Access.AccessFile = write("access", "callers: [{name: ann, role: viewer, token: token-of-ann-0123}, {name: bob, role: viewer, token: token-of-bob-0123}]")
	})
	c := s.Dial(client.Options{TokenFile: write("token", "token-of-ann-0123\r\n")})
	awaitStatus(t, c, (*pb.GetStatusResponse).GetCaller, "ann")
	write("token", "token-of-bob-0123")
	awaitStatus(t, c, (*pb.GetStatusResponse).GetCaller, "bob")

	_, err := client.Dial(client.Options{Server: s.GRPCAddr(), TokenFile: write("two", "secret one")})
	if err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("for a file of two words got %v", err)
	}
}
