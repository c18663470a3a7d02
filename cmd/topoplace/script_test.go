package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// TestScripts runs each script against a server of its own. Beside testscript's commands they have:
//
//	topoplace ARG... [< FILE]       run the command, which must succeed
//	exits STATUS ARG... [< FILE]    run it, and it must end with STATUS
//	node NAME HARDWARE [LABELS]     report a node, in fleettest's words
//	heartbeat NAME USE              send a node's measured use, as JSON
//	metrics                         print the server's metrics
//	pods FILE NODE COUNT            append that many small pods to a dump
//	obey                            from the next change on, move or release the work that is evicted
//	capture NAME PATTERN            set $NAME to what matches in the last output
//
// $HTTP is the server's HTTP address, and $NOBODY one at which nothing listens.
// $EXAMPLES is the folder of the manual's examples.
func TestScripts(t *testing.T) {
	examples, err := filepath.Abs("../../docs/examples")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/scripts",
		Setup: func(env *testscript.Env) error {
			s := servertest.Start(env.T().(testing.TB))
			env.Values[scriptServer{}] = s
			env.Setenv("TOPOPLACE_SERVER", s.GRPCAddr())
			env.Setenv("HTTP", s.HTTPAddr())
			env.Setenv("EXAMPLES", examples)
			env.Setenv("NOBODY", refusingAddress(env.T().(testing.TB)))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"topoplace": func(ts *testscript.TestScript, _ bool, args []string) { scriptRun(ts, 0, args) },
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				scriptRun(ts, scriptNumber(ts, args[0]), args[1:])
			},
			"node":      scriptNode,
			"pods":      scriptPods,
			"heartbeat": scriptHeartbeat,
			"metrics":   scriptMetrics,
			"obey":      scriptObey,
			"capture":   scriptCapture,
		},
	})
}

type scriptServer struct{}

func scriptNumber(ts *testscript.TestScript, text string) int {
	number, err := strconv.Atoi(text)
	ts.Check(err)
	return number
}

func scriptRun(ts *testscript.TestScript, want int, args []string) {
	input := ""
	if i := slices.Index(args, "<"); i >= 0 {
		input, args = ts.ReadFile(args[i+1]), args[:i]
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	a := newApp(strings.NewReader(input), ts.Stdout(), ts.Stderr(), ts.Getenv)
	if got := execute(ctx, a, args); got != want || ctx.Err() != nil {
		ts.Fatalf("exit status %d, want %d (context: %v)", got, want, ctx.Err())
	}
}

func scriptNode(ts *testscript.TestScript, _ bool, args []string) {
	hardware := fleettest.Hardware(args[1])
	request := &pb.ReportNodeRequest{Name: args[0], Machine: convert.MachineProto(&hardware), Labels: fleettest.Labels(strings.Join(args[2:], " "))}
	_, err := ts.Value(scriptServer{}).(*servertest.Server).Client.ReportNode(context.Background(), request)
	ts.Check(err)
}

func scriptHeartbeat(ts *testscript.TestScript, refused bool, args []string) {
	request := &pb.HeartbeatRequest{Name: args[0], Use: &pb.MeasuredUse{}}
	ts.Check(protojson.Unmarshal([]byte(args[1]), request.GetUse()))
	_, err := ts.Value(scriptServer{}).(*servertest.Server).Client.Heartbeat(context.Background(), request)
	fmt.Fprintln(ts.Stdout(), err)
	if refused != (err != nil) {
		ts.Fatalf("the heartbeat's error is %v", err)
	}
}

func scriptMetrics(ts *testscript.TestScript, _ bool, _ []string) {
	response, err := http.Get("http://" + ts.Getenv("HTTP") + "/metrics")
	ts.Check(err)
	defer response.Body.Close()
	_, err = io.Copy(ts.Stdout(), response.Body)
	ts.Check(err)
}

func scriptPods(ts *testscript.TestScript, _ bool, args []string) {
	var dump strings.Builder
	dump.WriteString(ts.ReadFile(args[0]))
	for i := range scriptNumber(ts, args[2]) {
		fmt.Fprintf(&dump, "---\n{kind: Pod, metadata: {name: p%d, labels: {a: %[2]s, b: %[2]s, c: %[2]s, d: %[2]s}}, spec: {nodeName: %[3]s, containers: [{name: c}]}}\n",
			i, strings.Repeat("x", 63), args[1])
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(dump.String()), 0o600))
}

// refusingAddress is the near end of a connection that the test holds open, so
// that nothing listens there and no other process can start to.
func refusingAddress(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn.LocalAddr().String()
}
