//go:build e2e

package kube_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/topoplace/topoplace/test/rig"
)

func testChart(t *testing.T, cluster *rig.Cluster) {
	cluster.Run(t, "helm", "lint", "--strict", chartDir, "--set", "image.repository=example.com/topoplace")

	certificates := func() string {
		return cluster.Run(t, "kubectl", "get", "secrets,configmaps", "-n", systemSpace, "-l", "app.kubernetes.io/name=topoplace",
			"-o", `jsonpath={.items[*].data.ca\.crt} {.items[*].data.tls\.key}`)
	}
	before := certificates()
	setShadow(t, cluster, false)
	if len(before) < 1000 || certificates() != before {
		t.Error("an upgrade did not keep the certificates")
	}
	cluster.Run(t, "kubectl", "delete", "secret", "-n", systemSpace, "topoplace-server-tls")
	if setShadow(t, cluster, false); slices.ContainsFunc(strings.Fields(certificates()), func(part string) bool {
		return len(part) > 1000 && strings.Contains(before, part)
	}) {
		t.Error("deleting the server's certificate did not renew them all")
	}

	for _, tc := range []struct{ account, action string }{
		{"server", "get secrets"}, {"server", "patch pods"}, {"server", "delete pods"}, {"server", "patch nodes"},
		{"agent", "list pods"}, {"agent", "get nodes"}, {"scheduler", "get secrets"},
	} {
		args := append([]string{"auth", "can-i", "-n", systemSpace, "--as=system:serviceaccount:" + systemSpace + ":topoplace-" + tc.account}, strings.Fields(tc.action)...)
		if answer, _ := cluster.Try("", "kubectl", args...); answer != "no\n" {
			t.Errorf("may the %s %s? %q", tc.account, tc.action, answer)
		}
	}

	cluster.Run(t, "kubectl", "create", "namespace", "restricted")
	cluster.Run(t, "kubectl", "label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
	for workload, allowed := range map[string]bool{"statefulset/topoplace-server": true, "deployment/topoplace-scheduler": true, "daemonset/topoplace-agent": false} {
		pod := newPod("trial", "", corev1.PodSpec{})
		must(t, json.Unmarshal([]byte(cluster.Run(t, "kubectl", "get", "-n", systemSpace, workload, "-o", "jsonpath={.spec.template.spec}")), &pod.Spec))
		pod.Namespace, pod.Spec.Volumes = "restricted", append(pod.Spec.Volumes, corev1.Volume{Name: "data"})
		err := cluster.Core.Post().Namespace(pod.Namespace).Resource("pods").Param("dryRun", "All").Body(pod).Do(t.Context()).Error()
		if (err == nil) != allowed {
			t.Errorf("%s under the restricted Pod Security Standard: %v", workload, err)
		}
	}

	for setting, want := range map[string]string{
		"image.repository=":                "set image.repository",
		"shadow=true,agent.nri.nodes=all":  "must be none in shadow mode",
		"server.replicas=2":                "server.etcd.endpoints",
		"shadw=true":                       "shadw",
		"scheduler.name=default-scheduler": "scheduler",
		"server.callers[0].name=a,server.callers[0].role=viewer,server.callers[0].token=b": "give tokenSHA256",
	} {
		if _, err := cluster.Try("", "helm", "template", chartDir, "--set", "image.repository=a,"+setting); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("--set %s: got %v, want an error with %q", setting, err, want)
		}
	}
	other := cluster.Run(t, "helm", "template", "other", chartDir, "-n", "default", "--set",
		"image.repository=a,tls.generate=false,scheduler.ignorable=true,server.storage.className=fast,scheduler.replicas=2,"+
			"agent.kubeletConfig=/etc/kubernetes/kubelet.json,agent.kubeletConfigDir=/etc/kubernetes/kubelet.d,agent.nri.nodes=labelled,agent.nri.resctrl=true")
	if strings.Count(other, "kind: DaemonSet") != 2 || strings.Count(other, "- --nri\n") != 1 {
		t.Errorf("labelled nodes do not get an agent of their own:\n%s", other)
	}
	_, err := cluster.Try(other, "kubectl", "apply", "--dry-run=server", "-f", "-")
	must(t, err)
}

// testOnEtcd runs one of the replicas. It has a prefix of its own in the control plane's etcd.
func testOnEtcd(t *testing.T, cluster *rig.Cluster) {
	cluster.Run(t, "helm", "upgrade", release, chartDir, "-n", systemSpace, "--reuse-values", "--set", "server.replicas=2,server.etcd.endpoints={"+rig.EtcdURL+"}")
	cluster.RunPod(t, systemSpace, "deployment/topoplace-server", nil).AwaitReady(t)
	if budgets := cluster.Run(t, "kubectl", "get", "pdb", "-n", systemSpace, "-o", "name"); !strings.Contains(budgets, "topoplace-server") {
		t.Errorf("the disruption budgets are %q", budgets)
	}
}

func testUninstall(t *testing.T, cluster *rig.Cluster) {
	cluster.Run(t, "helm", "uninstall", release, "-n", systemSpace)
	left := cluster.Run(t, "kubectl", "get", "-A", "-o", "name",
		"clusterroles,clusterrolebindings,roles,rolebindings,secrets,configmaps,services,serviceaccounts,statefulsets,daemonsets,deployments,poddisruptionbudgets")
	for line := range strings.Lines(left) {
		if strings.Contains(line, release) {
			t.Errorf("%s is left", strings.TrimSpace(line))
		}
	}
}
