package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
)

func TestServeRefusesBadClusterFlags(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"good":  `{clusters: [{name: c, cluster: {server: "https://127.0.0.1:0"}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`,
		"empty": "",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Chdir(dir)
	for flags, want := range map[string]string{
		"--shadow":                                        "--shadow: needs a cluster",
		"--kubeconfig=":                                   "--kubeconfig: needs a cluster",
		"--kubeconfig=good --in-cluster":                  "not both",
		"--kubeconfig=absent":                             "kubeconfig absent",
		"--kubeconfig=empty":                              "kubeconfig empty: it names no cluster",
		"--kubeconfig=good --hold-ttl=0s":                 "--hold-ttl",
		"--kubeconfig=good --agent-service-account=agent": "NAMESPACE/NAME",
	} {
		// The deadline ends a server that should not have started.
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		status, out := runLine(ctx, append([]string{"serve", "--grpc-addr=127.0.0.1:0", "--http-addr=127.0.0.1:0"}, strings.Fields(flags)...)...)
		if cancel(); status != cli.ExitUsage || !strings.Contains(out, want) {
			t.Errorf("%s: exit status %d, %q; want %q", flags, status, out, want)
		}
	}
}
