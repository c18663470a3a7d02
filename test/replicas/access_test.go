//go:build e2e

package replicas

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/test/etcdrig"
)

func writeFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// pki is an authority whose server certificate does not name the addresses that replicas advertise.
type pki struct {
	t         *testing.T
	authority *certs.Authority
	server    certs.Pair
}

func newPKI(t *testing.T, hosts ...string) pki {
	authority, err := certs.Open(t.TempDir())
	must(t, err)
	authority.Lifetime = certs.DefaultLifetime
	server, err := authority.Server(hosts)
	must(t, err)
	return pki{t, authority, server}
}

func (p pki) caller(name string, role access.Role, namespaces ...string) client.Options {
	pair, err := p.authority.Client(&access.Principal{Name: name, Role: role, Namespaces: namespaces})
	must(p.t, err)
	return client.Options{CAFile: p.authority.CertFile, CertFile: pair.CertFile, KeyFile: pair.KeyFile, ServerName: "localhost"}
}

func (p pki) trust() *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AddCert(p.authority.Certificate)
	return config
}

func TestCallersStayThemselvesThroughAFollower(t *testing.T) {
	t.Parallel()
	const viewerToken = "a-token-for-the-viewer"
	p, s := newPKI(t), &site{t: t, etcd: etcdrig.Start(t, 1)}
	flags := []string{"--etcd-lease=60s", "--tls-cert", p.server.CertFile, "--tls-key", p.server.KeyFile, "--client-ca", p.authority.CertFile,
		"--access-file", writeFile(t, "callers: [{name: vera, role: viewer, token: "+viewerToken+"}]")}
	for range 2 {
		r := s.add(p.caller("root", access.Admin), flags...)
		r.url, r.http.Transport = strings.Replace(r.url, "http", "https", 1), &http.Transport{TLSClientConfig: p.trust()}
	}
	s.awaitReady(s.replicas...)
	s.addNodes(2, "cpu=4 memory=4Gi")
	leader, followers := s.roles(s.replicas[0])
	follower := followers[0]

	alice := follower.dial(t, p.caller("alice", access.User, "default"))
	if got := statusOf(t, alice); got.GetCaller() != "alice" || got.GetRole() != "user" {
		t.Errorf("the leader takes alice for %s, role %s", got.GetCaller(), got.GetRole())
	}
	if got := reserve(t, alice, gang("hers", 1)); got.GetCreator() != "alice" {
		t.Errorf("her reservation was made by %q", got.GetCreator())
	}
	reserve(t, leader.Client, gang("his", 1))
	_, errOthers := alice.Release(t.Context(), &pb.ReleaseRequest{Name: "his"})
	_, errNamespace := alice.GetReservation(t.Context(), &pb.GetReservationRequest{Namespace: "lab", Name: "any"})
	for _, err := range []error{errOthers, errNamespace} {
		if client.ErrorReason(err) != pb.ErrorReason_FORBIDDEN {
			t.Errorf("beyond her rights: got %v, want FORBIDDEN", err)
		}
	}

	viewer := []string{"Authorization", "Bearer " + viewerToken}
	s.expect(follower, "GET /v1/status", "", http.StatusOK, `"vera"`, viewer...)
	s.expect(follower, "GET /nodes/node1", "", http.StatusOK, "node1", viewer...)
	s.expect(follower, "DELETE /v1/reservations/his", "", http.StatusForbidden, "vera", viewer...)
	s.expect(follower, "GET /", "", http.StatusUnauthorized, "")
	s.expect(follower, "GET /", "", http.StatusForbidden, "refused", append(viewer, "Origin", "https://elsewhere.example")...)

	homemade := (&access.PeerSecret{Secret: "not the secret"}).ForwardIdentity(&access.Principal{Name: "root", Role: access.Admin})
	for _, r := range s.replicas {
		ctx := metadata.AppendToOutgoingContext(t.Context(), access.ForwardedIdentityHeader, homemade)
		if _, err := r.dial(t, p.caller("alice", access.User, "default")).Release(ctx, &pb.ReleaseRequest{Name: "his"}); err == nil {
			t.Errorf("%s took a client's own forwarded identity", r.grpc)
		}
		s.expect(r, "GET /", "", http.StatusServiceUnavailable, "not this server", access.ForwardedIdentityHeader, homemade)
		s.expect(r, "GET /v1/status", "", http.StatusServiceUnavailable, "not this server", access.ForwardedIdentityHeader, homemade)
	}

	open := s.add(client.Options{})
	_, err := answer(t, func(ctx context.Context) (*pb.Reservation, error) {
		return open.Release(ctx, &pb.ReleaseRequest{Name: "his"})
	})
	if client.ErrorReason(err) != pb.ErrorReason_UNAUTHENTICATED {
		t.Errorf("through a replica without authentication: got %v, want UNAUTHENTICATED", err)
	}
}
