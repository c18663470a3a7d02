package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
)

// runLine runs a command line in-process, and returns its exit status and all that it printed.
func runLine(ctx context.Context, args ...string) (int, string) {
	var out strings.Builder
	a := newApp(strings.NewReader(""), &out, &out, func(string) string { return "" })
	return execute(ctx, a, args), out.String()
}

func TestServeRefusesBadFlags(t *testing.T) {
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
	const etcd = "--etcd=127.0.0.1:1 "
	for flags, want := range map[string]string{
		"--grpc-addr=:0":                 "--insecure",
		"--tls-ca=ca.crt":                "--client-ca",
		"--token-file=token":             "--access-file",
		"--access-file=":                 "--access-file: is empty",
		"--client-ca=ca.crt":             "need TLS",
		"--tls-cert=server.crt":          "together",
		"--topology-levels=rack,rack":    "listed twice",
		"--event-retention=soon":         "--event-retention",
		"--inventory-retention-size=1GB": "--inventory-retention-size",
		"--max-watchers=0":               "--max-watchers",
		"--log-format=xml":               "--log-format",

		"--etcd=":                        "at least one endpoint",
		"--etcd=localhost":               "HOST:2379",
		etcd + "--data=" + t.TempDir():   "cannot be combined",
		etcd + "--etcd-prefix=":          "--etcd-prefix: is empty",
		etcd + "--etcd-lease=0s":         "--etcd-lease",
		etcd + "--etcd-lease=1s":         "at least 2s",
		etcd + "--etcd-ca=absent.crt":    "absent.crt",
		etcd + "--advertise-host=a:7410": "leave out any scheme and port",
		"--etcd-lease=3s":                "needs --etcd",
		"--etcd-user=me":                 "needs --etcd",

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
		status, out := runLine(ctx, strings.Fields("serve --grpc-addr=127.0.0.1:0 --http-addr=127.0.0.1:0 "+flags)...)
		if cancel(); status == 0 || !strings.Contains(out, want) {
			t.Errorf("%s: exit status %d, %q; want %q", flags, status, out, want)
		}
	}
}

func TestCertsWithAMistakeWritesNothing(t *testing.T) {
	for _, flag := range []string{"--host=https://a:1", "--user=alice,bob", "--user=alice:", "--agent=a/b", "--agent=a:ns", "--lifetime=0s"} {
		dir := filepath.Join(t.TempDir(), "pki")
		status, out := runLine(t.Context(), "certs", "--dir", dir, flag)
		if _, err := os.Stat(dir); status != cli.ExitUsage || err == nil {
			t.Errorf("%s: exit status %d, %q, folder made: %v", flag, status, out, err == nil)
		}
	}
}

func TestCertsThenServeThenStop(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	if status, out := runLine(t.Context(), "certs", "--dir", dir, "--scheduler", "ci:build,test"); status != 0 {
		t.Fatal(out)
	}
	ctx, terminate := context.WithCancel(t.Context())
	logs, logWriter := io.Pipe()
	exited := make(chan int, 1)
	go func() {
		defer logWriter.Close()
		a := newApp(nil, io.Discard, logWriter, func(string) string { return "" })
		exited <- execute(ctx, a, []string{
			"serve", "--data", in("data"), "--grpc-addr=127.0.0.1:0", "--http-addr=127.0.0.1:0", "--log-format=json", "--topology-levels=hall,rack",
			"--tls-cert", in("server.crt"), "--tls-key", in("server.key"), "--client-ca", in("ca.crt"),
		})
	}()
	var serving struct{ GRPC string }
	for lines := bufio.NewScanner(logs); serving.GRPC == "" && lines.Scan(); {
		if err := json.Unmarshal(lines.Bytes(), &serving); err != nil {
			t.Fatalf("%s: %v", lines.Text(), err)
		}
	}
	go func() { _, _ = io.Copy(io.Discard, logs) }()

	anonymous := []string{"status", "--server", serving.GRPC, "--tls-ca", in("ca.crt")}
	if status, out := runLine(t.Context(), anonymous...); status == 0 {
		t.Errorf("without a certificate: %s", out)
	}
	_, out := runLine(t.Context(), append(anonymous, "--tls-cert", in("scheduler-ci.crt"), "--tls-key", in("scheduler-ci.key"))...)
	if !strings.Contains(out, "scheduler") || !strings.Contains(out, "hall") {
		t.Errorf("with a certificate: %s", out)
	}
	terminate()
	if status := <-exited; status != 0 {
		t.Errorf("serve ended with status %d", status)
	}
}
