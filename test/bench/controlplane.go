package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/kube"
)

const kubeconfigTemplate = `apiVersion: v1
kind: Config
clusters: [{name: bench, cluster: {server: "https://%s", certificate-authority: %q}}]
users: [{name: bench, user: {token: %q}}]
contexts: [{name: bench, context: {cluster: bench, user: bench}}]
current-context: bench
`

// controlPlane is etcd and a kube-apiserver on free loopback ports. Unlike the
// tests' rig it needs no root, since no kubelet runs.
type controlPlane struct {
	folder     string
	kubeconfig string
	etcd, api  *process
	core       *rest.RESTClient
}

func (c *controlPlane) start(ctx context.Context) error {
	addresses, err := freeAddresses(3)
	if err != nil {
		return err
	}
	etcdURL, peerURL, apiAddress := "http://"+addresses[0], "http://"+addresses[1], addresses[2]
	_, apiPort, err := net.SplitHostPort(apiAddress)
	if err != nil {
		return err
	}
	if err := c.writeCredentials(apiAddress); err != nil {
		return err
	}
	if c.etcd, err = startProcess(ctx, c.folder, "etcd", "--data-dir="+c.path("etcd"), "--unsafe-no-fsync",
		"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL, "--listen-peer-urls="+peerURL); err != nil {
		return err
	}
	if c.api, err = startProcess(ctx, c.folder, "kube-apiserver", "--etcd-servers="+etcdURL, "--cert-dir="+c.path("pki"),
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port="+apiPort, "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/24", "--token-auth-file="+c.path("tokens.csv"), "--enable-priority-and-fairness=false",
		"--service-account-issuer=https://bench.invalid", "--service-account-key-file="+c.path("signing.key"),
		"--service-account-signing-key-file="+c.path("signing.key"),
		"--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,DefaultTolerationSeconds"); err != nil {
		return err
	}
	return c.api.await(ctx, 200*time.Millisecond, func() (err error) {
		if c.core, err = kube.Connect(c.kubeconfig); err != nil {
			return err
		}
		return c.core.Get().Resource("namespaces").Name("default").Do(ctx).Error()
	})
}

// post lifts the client's rate limit, under which loading a fleet would take a quarter of an hour.
func (c *controlPlane) post() *rest.Request { return c.core.Post().Throttle(nil) }

func (c *controlPlane) path(name string) string { return filepath.Join(c.folder, name) }

func (c *controlPlane) writeCredentials(apiAddress string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	token := rand.Text()
	c.kubeconfig = c.path("kubeconfig")
	return errors.Join(
		os.WriteFile(c.path("signing.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600),
		os.WriteFile(c.path("tokens.csv"), []byte(token+",bench,bench,system:masters\n"), 0o600),
		os.WriteFile(c.kubeconfig, fmt.Appendf(nil, kubeconfigTemplate, apiAddress, c.path("pki/apiserver.crt"), token), 0o600),
	)
}

func (c *controlPlane) stop() {
	for _, p := range []*process{c.api, c.etcd} {
		if p != nil {
			p.end(syscall.SIGKILL)
		}
	}
}
