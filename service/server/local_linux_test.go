package server_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/user"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// dialAs connects from a thread that has become another user. The thread ends with its goroutine, since it is never unlocked.
func dialAs(uid int, address string) (conn net.Conn, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		// The raw call changes this thread alone, where syscall.Setresuid would change them all.
		if _, _, errno := syscall.RawSyscall(syscall.SYS_SETRESUID, uintptr(uid), uintptr(uid), uintptr(uid)); errno != 0 {
			err = errno
			return
		}
		conn, err = net.Dial("tcp", address)
	}()
	<-done
	return conn, err
}

func TestOtherUsersOfTheMachineAreNotAdmins(t *testing.T) {
	nobody, err := user.Lookup("nobody")
	if os.Geteuid() != 0 || err != nil {
		t.Skip("calling as a second user needs root, and a user named nobody")
	}
	uid, err := strconv.Atoi(nobody.Uid)
	must(t, err)
	s := servertest.Start(t, with(server.Extension{Pattern: "/extender/", Handler: http.NotFoundHandler(), Rule: access.ScheduleAll}))
	probe, err := dialAs(uid, s.HTTPAddr())
	if errors.Is(err, syscall.EINVAL) {
		t.Skip("this user namespace maps no second user")
	}
	must(t, err)
	must(t, probe.Close())
	as := func(uid int) rest {
		r := restOf(t, s)
		r.client.Transport.(*http.Transport).DialContext = func(_ context.Context, _, address string) (net.Conn, error) { return dialAs(uid, address) }
		return r
	}
	callers := map[string]rest{"root": restOf(t, s), "nobody": as(uid), "nameless": as(4_000_002)}
	const ok, forbidden = http.StatusOK, http.StatusForbidden
	for _, step := range []struct {
		caller, route, body string
		want                int
		wantText            string
	}{
		{"root", "PUT /v1/nodes/n1", fourCPUs, ok, ""},
		{"root", "POST /v1/reservations", `{"name": "roots", ` + job("1") + `}`, ok, ""},
		{"nobody", "POST /v1/reservations", `{"name": "own", ` + job("1") + `}`, ok, `"nobody"`},
		{"nameless", "DELETE /v1/reservations/own", "", forbidden, "uid:4000002"},
		{"nobody", "DELETE /v1/reservations/own", "", ok, ""},
		{"nobody", "DELETE /v1/reservations/roots", "", forbidden, ""},
		{"nobody", "PUT /v1/nodes/n1", fourCPUs, forbidden, ""},
		{"nobody", "GET /v1/backup", "", forbidden, ""},
		{"nobody", "GET /", "", ok, ""},
		{"nobody", "POST /extender/bind", "", forbidden, ""},
		{"root", "POST /extender/bind", "", http.StatusNotFound, ""},
	} {
		if got := callers[step.caller].call(step.route, step.body); got.code != step.want || !strings.Contains(got.body, step.wantText) {
			t.Errorf("%s: %s: got %d %.200s, want %d %s", step.caller, step.route, got.code, got.body, step.want, step.wantText)
		}
	}

	conn, err := grpc.NewClient("passthrough:///"+s.GRPCAddr(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(_ context.Context, address string) (net.Conn, error) { return dialAs(uid, address) }))
	must(t, err)
	defer conn.Close()
	service := pb.NewPlacementServiceClient(conn)
	if status, err := service.GetStatus(t.Context(), &pb.GetStatusRequest{}); status.GetCaller() != "nobody" || status.GetRole() != "user" {
		t.Errorf("over gRPC: %v, %v", status, err)
	}
	if _, err := service.DeleteNode(t.Context(), &pb.DeleteNodeRequest{Name: "n1", Force: true}); client.ErrorReason(err) != pb.ErrorReason_FORBIDDEN {
		t.Errorf("deleting a node over gRPC: %v", err)
	}
}
