package alerts

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
	"github.com/topoplace/topoplace/service/api"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/fleet/fleettest"
	"github.com/topoplace/topoplace/service/kube"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

const (
	rulesFile     = "../../deploy/prometheus/alerts.yaml"
	replicasGroup = "topoplace-replicas"
)

type rule struct{ Group, Alert, Expr string }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

func rules(t *testing.T) (all []rule) {
	var file struct {
		Groups []struct {
			Name  string
			Rules []rule
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, rulesFile)), &file))
	for _, group := range file.Groups {
		for _, r := range group.Rules {
			all = append(all, rule{group.Name, r.Alert, r.Expr})
		}
	}
	if len(all) == 0 {
		t.Fatal("there are no rules")
	}
	return all
}

var (
	selector = regexp.MustCompile(`(topoplace_\w+)(?:\{([^}]*)\})?`)
	matcher  = regexp.MustCompile(`(\w+)=~?"([^"]*)"`)
)

// unmatched returns the metrics and label values of an expression that a scrape lacks.
func unmatched(expr, scrape string) (missing []string) {
	need := func(what, pattern string) {
		if !regexp.MustCompile(`(?m)^` + pattern).MatchString(scrape) {
			missing = append(missing, what)
		}
	}
	for _, s := range selector.FindAllStringSubmatch(expr, -1) {
		need(s[1], s[1]+`[{ ]`)
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				// A reason has a series only once it has happened.
				if m[1] == "reason" && pb.ErrorReason_value[value] != 0 {
					value = `\w+`
				}
				need(fmt.Sprintf("%s{%s=%s}", s[1], m[1], value), fmt.Sprintf(`%s\{(.*,)?%s="%s"`, s[1], m[1], value))
			}
		}
	}
	return missing
}

// scrape returns the metrics of a server with TLS, a cluster, a node and a refusal.
func scrape(t *testing.T, adjust ...func(*server.Config)) string {
	authority, err := certs.Open(t.TempDir())
	must(t, err)
	own, err := authority.Server(nil)
	must(t, err)
	s := servertest.Start(t, append(adjust, func(c *server.Config) {
		c.Access = access.Config{CertFile: own.CertFile, KeyFile: own.KeyFile}
		c.Extensions = append(c.Extensions, clusterMetrics(t))
	})...)
	c := s.Dial(client.Options{CAFile: authority.CertFile})
	node := &pb.ReportNodeRequest{Name: "n", Machine: convert.MachineProto(new(fleettest.Hardware("cpu=2 memory=8Gi gpu=1")))}
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		if _, err = c.ReportNode(t.Context(), node); !client.Retryable(err) || time.Now().After(deadline) {
			break
		}
	}
	must(t, err)
	tooLarge := &pb.Workload{Groups: []*pb.Group{{Resources: map[string]string{"cpu": "4", "memory": "1Gi"}}}}
	if _, err := c.Reserve(t.Context(), &pb.ReserveRequest{Name: "job", Workload: tooLarge}); client.NoFit(err) == nil {
		t.Fatalf("got %v, want no fit", err)
	}

	trusted := x509.NewCertPool()
	trusted.AddCert(authority.Certificate)
	browser := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableKeepAlives: true}}
	reply, err := browser.Get(s.URL() + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	return string(text)
}

// clusterMetrics never follows its cluster.
func clusterMetrics(t *testing.T) func(*api.Backend) (server.Extension, error) {
	apiServer := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(apiServer.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, os.WriteFile(kubeconfig, fmt.Appendf(nil,
		"{clusters: [{name: c, cluster: {server: %q}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}", apiServer.URL), 0o600))
	core, err := kube.Connect(kubeconfig)
	must(t, err)
	return func(l *api.Backend) (server.Extension, error) {
		cluster, err := kube.New(l.Ledger, l.Scheduler, l.Tracker, core, kube.Options{Logger: slog.New(slog.DiscardHandler)})
		return server.Extension{Name: "kubernetes", Collectors: cluster.Collectors()}, err
	}
}

func TestEveryMetricAndLabelValueIsExported(t *testing.T) {
	exported := scrape(t)
	for _, r := range rules(t) {
		if missing := unmatched(r.Expr, exported); len(missing) > 0 && r.Group != replicasGroup {
			t.Errorf("%s: the server does not export %v", r.Alert, missing)
		}
	}
	const mistaken = `topoplace_node + topoplace_nodes{state=~"stale|lost"} + topoplace_request_errors_total{reason="BUSY"}`
	if missing := unmatched(mistaken, exported); len(missing) != 3 {
		t.Errorf("of three mistakes, found %v", missing)
	}
}

func TestEveryAlertIsInTheManualAndHasACase(t *testing.T) {
	manual, cases := read(t, "../../docs/operating/alerts.md"), read(t, "testdata/cases.yaml")
	for _, r := range rules(t) {
		if !strings.Contains(manual, "| `"+r.Alert+"` |") {
			t.Errorf("docs/operating/alerts.md does not say what to do about %s", r.Alert)
		}
		if !strings.Contains(cases, r.Alert) {
			t.Errorf("no case makes %s fire", r.Alert)
		}
	}
}
