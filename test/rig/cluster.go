//go:build e2e

package rig

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/kube"
)

const (
	apiHost = "127.0.0.1"
	apiPort = "6443"
	// EtcdURL is where the control plane's etcd listens.
	EtcdURL = "http://127.0.0.1:2379"
	// apiCert is self-signed by the API server, and so its own authority.
	apiCert = workDir + "/pki/apiserver.crt"
	// Kubeconfig is the path of an administrator's credentials.
	Kubeconfig = workDir + "/kubeconfig"
)

const kubeconfigTemplate = `apiVersion: v1
kind: Config
clusters: [{name: rig, cluster: {server: "https://%s:%s", certificate-authority: %q}}]
users: [{name: rig, user: {token: %q}}]
contexts: [{name: rig, context: {cluster: rig, user: rig}}]
current-context: rig
`

// Cluster is etcd and a kube-apiserver that enforces RBAC. A sandbox has room for one.
type Cluster struct {
	// Core is an administrator's client for the core API group.
	Core *rest.RESTClient
	// boots counts the kubelets started, which gives each its boot id.
	boots int
}

// StartCluster starts the control plane, without a scheduler, and waits until it is ready. The flags are for the API server.
func StartCluster(t testing.TB, flags ...string) *Cluster {
	t.Helper()
	token := rand.Text()
	must(t, writeFiles(workDir, map[string]string{
		"signing.key": signingKey(t),
		"tokens.csv":  token + ",rig,rig,system:masters\n",
		"kubeconfig":  fmt.Sprintf(kubeconfigTemplate, apiHost, apiPort, apiCert, token),
	}))
	start(t, "etcd", view{}, "etcd", "--data-dir="+workDir+"/etcd", "--listen-client-urls="+EtcdURL, "--advertise-client-urls="+EtcdURL)
	start(t, "kube-apiserver", view{}, "kube-apiserver", append(flags,
		"--etcd-servers="+EtcdURL, "--cert-dir="+workDir+"/pki", "--bind-address="+apiHost, "--secure-port="+apiPort,
		"--advertise-address="+hostIP, "--service-cluster-ip-range=10.96.0.0/24",
		"--token-auth-file="+workDir+"/tokens.csv", "--authorization-mode=RBAC", "--service-account-issuer=https://rig.invalid",
		"--service-account-key-file="+workDir+"/signing.key", "--service-account-signing-key-file="+workDir+"/signing.key",
		// These two depend on the controller manager.
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
		"--enable-priority-and-fairness=false", "--allow-privileged")...)
	c := &Cluster{}
	Eventually(t, "kube-apiserver", func() (err error) {
		if c.Core, err = kube.Connect(Kubeconfig); err != nil {
			return err
		}
		return c.Core.Get().AbsPath("/readyz").Do(t.Context()).Error()
	})
	Eventually(t, "the default namespace", func() error {
		return c.Core.Get().Resource("namespaces").Name("default").Do(t.Context()).Error()
	})
	// Pods that run as other users trust it too.
	must(t, os.Chmod(apiCert, 0o644))
	return c
}

func signingKey(t testing.TB) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))
}

// Start runs a program beside the cluster until the test ends.
func (c *Cluster) Start(t testing.TB, program string, args ...string) *Process {
	t.Helper()
	return start(t, program, view{}, program, args...)
}

// Try runs a client such as kubectl or helm as the administrator, and returns its output.
func (c *Cluster) Try(stdin, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+Kubeconfig)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s", program, strings.Join(args, " "), err, &stderr)
	}
	return string(out), err
}

// Run is Try without input, for a command that must succeed.
func (c *Cluster) Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	out, err := c.Try("", program, args...)
	must(t, err)
	return out
}
