//go:build e2e

package alerts

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/store/etcd"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func TestALeaderExportsEveryMetric(t *testing.T) {
	cluster := etcdrig.Start(t, 1)
	exported := scrape(t, func(c *server.Config) { c.Data, c.Etcd = "", &etcd.Config{Endpoints: cluster.Endpoints} })
	for _, r := range rules(t) {
		if missing := unmatched(r.Expr, exported); len(missing) > 0 {
			t.Errorf("%s: the leader does not export %v", r.Alert, missing)
		}
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	var file struct {
		Healthy map[string]string
		Cases   []struct {
			After  string
			Firing []string
			Series map[string]string
		}
	}
	must(t, yaml.UnmarshalStrict([]byte(read(t, "testdata/cases.yaml")), &file))
	rulesPath, err := filepath.Abs(rulesFile)
	must(t, err)
	for _, c := range file.Cases {
		t.Run(fmt.Sprint(c.Firing, " after ", c.After), func(t *testing.T) {
			var script strings.Builder
			fmt.Fprintf(&script, "rule_files: [%q]\ntests:\n- interval: 1m\n  input_series:\n", rulesPath)
			series := maps.Clone(file.Healthy)
			maps.Copy(series, c.Series)
			for name, values := range series {
				fmt.Fprintf(&script, "  - {series: %q, values: %q}\n", scraped(name), values)
			}
			fmt.Fprintf(&script, "  promql_expr_test:\n  - expr: count by (alertname) (ALERTS{alertstate='firing'})\n    eval_time: %s\n    exp_samples:\n", c.After)
			for _, alert := range c.Firing {
				fmt.Fprintf(&script, "    - {labels: '{alertname=%q}', value: 1}\n", alert)
			}
			path := filepath.Join(t.TempDir(), "case.yaml")
			must(t, os.WriteFile(path, []byte(script.String()), 0o600))
			if out, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", path).CombinedOutput(); err != nil {
				t.Errorf("%v\n%s", err, out)
			}
		})
	}
}

// scraped adds the labels that Prometheus gives to what it scrapes.
func scraped(series string) string {
	name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
	if !strings.Contains(labels, "instance=") {
		labels = `instance="a",` + labels
	}
	return name + `{job="topoplace",` + labels + "}"
}
