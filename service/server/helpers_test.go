package server_test

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// fourCPUs is a node with two NUMA nodes of two CPUs each.
const fourCPUs = `{"labels": {"rack": "r1"}, "machine": {
 "cpus": [{"id": 0, "numa": 0}, {"id": 1, "numa": 0}, {"id": 2, "numa": 1, "socket": 1}, {"id": 3, "numa": 1, "socket": 1}],
 "numaNodes": [{"id": 0, "memoryBytes": "8589934592"}, {"id": 1, "memoryBytes": "8589934592"}]}}`

// job returns the "workload" field of a request.
func job(cpus string) string {
	return `"workload": {"groups": [{"resources": {"cpu": "` + cpus + `", "memory": "1Gi"}, "alignment": "single-numa-node"}]}`
}

// rest is a caller over HTTP.
type rest struct {
	t       testing.TB
	url     string
	client  *http.Client
	headers map[string]string
}

func restOf(t testing.TB, s *servertest.Server) rest {
	c := &http.Client{Transport: &http.Transport{}}
	t.Cleanup(c.CloseIdleConnections)
	return rest{t: t, url: s.URL(), client: c}
}

func (r rest) with(header, value string) rest {
	r.headers = map[string]string{header: value}
	return r
}

// open sends a request for a route such as "GET /v1/nodes".
func (r rest) open(route, body string) *http.Response {
	r.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(r.t.Context(), method, r.url+path, strings.NewReader(body))
	must(r.t, err)
	for header, value := range r.headers {
		request.Header.Set(header, value)
	}
	request.Host = r.headers["Host"]
	response, err := r.client.Do(request)
	must(r.t, err)
	return response
}

type reply struct {
	code int
	body string
}

func (r rest) call(route, body string) reply {
	r.t.Helper()
	response := r.open(route, body)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(r.t, err)
	return reply{response.StatusCode, string(text)}
}

// err returns the reply's status as gRPC would, or nil for success.
func (r reply) err() error {
	var st spb.Status
	if r.code == http.StatusOK {
		return nil
	}
	if err := protojson.Unmarshal([]byte(r.body), &st); err != nil {
		return err
	}
	return status.ErrorProto(&st)
}

func (r reply) reason() pb.ErrorReason { return client.ErrorReason(r.err()) }

func (r rest) ok(route, body string) string {
	r.t.Helper()
	got := r.call(route, body)
	if got.code != http.StatusOK {
		r.t.Fatalf("%s: %d %s", route, got.code, got.body)
	}
	return got.body
}

func decode[M proto.Message](t testing.TB, into M, text string) M {
	t.Helper()
	must(t, protojson.Unmarshal([]byte(text), into))
	return into
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func replaceFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path+".new", []byte(text), 0o600))
	must(t, os.Rename(path+".new", path))
	return path
}
