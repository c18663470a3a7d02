//go:build e2e

package replicas

import (
	"context"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func TestBackupThroughAFollowerRestoresIntoEitherStore(t *testing.T) {
	t.Parallel()
	s := &site{t: t, etcd: etcdrig.Start(t, 1)}
	s.awaitReady(s.add(client.Options{}, "--etcd-lease=60s"), s.add(client.Options{}, "--etcd-lease=60s"))
	s.addNodes(2, "cpu=4 memory=4Gi")
	_, followers := s.roles(s.replicas[0])
	granted := reserve(t, followers[0].Client, gang("kept", 3))

	file := filepath.Join(t.TempDir(), "backup")
	for _, step := range []struct {
		args    []string
		refusal string
	}{
		{[]string{"backup", file, "--server", followers[0].grpc}, ""},
		{[]string{"restore", file, "--etcd", s.etcd.Flag()}, "leads"},
		{[]string{"restore", file, "--etcd", s.etcd.Flag(), "--etcd-prefix", "/restored"}, ""},
		{[]string{"restore", file, "--data", t.TempDir()}, ""},
	} {
		output, err := exec.Command(binary, step.args...).CombinedOutput()
		if (err != nil) != (step.refusal != "") || !strings.Contains(string(output), step.refusal) {
			t.Fatalf("%s: %v\n%s", step.args, err, output)
		}
	}

	restored := s.add(client.Options{}, "--etcd-prefix", "/restored")
	s.expect(restored, "GET /v1/status", "", http.StatusOK, `"paused"`)
	kept, err := get(t, restored.Client, "kept")
	if must(t, err); !slices.Equal(places(kept), places(granted)) {
		t.Errorf("restored as %s, but granted as %s", places(kept), places(granted))
	}
	succeed(t, func(ctx context.Context) (*pb.ResumeResponse, error) {
		return restored.Resume(ctx, &pb.ResumeRequest{})
	})
	reserve(t, restored.Client, gang("next", 1))
}
