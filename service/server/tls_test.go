package server_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
	"github.com/topoplace/topoplace/service/client"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

func newAuthority(t *testing.T) (*certs.Authority, access.Config) {
	authority, err := certs.Open(t.TempDir())
	must(t, err)
	own, err := authority.Server(nil)
	must(t, err)
	return authority, access.Config{CertFile: own.CertFile, KeyFile: own.KeyFile, ClientCAFile: authority.CertFile, ReloadInterval: 10 * time.Millisecond}
}

func trusting(authority *certs.Authority) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(authority.Certificate)
	return config
}

func TestMutualTLSOnBothPorts(t *testing.T) {
	authority, config := newAuthority(t)
	s := servertest.Start(t, func(c *server.Config) { c.Access = config })
	alice, err := authority.Client(&access.Principal{Name: "alice", Role: access.User})
	must(t, err)
	other, _ := newAuthority(t)
	outsider, err := other.Client(&access.Principal{Name: "admin", Role: access.Admin})
	must(t, err)

	for _, tc := range []struct {
		pair certs.Pair
		want string
	}{{alice, "alice"}, {outsider, ""}, {certs.Pair{}, ""}} {
		c := s.Dial(client.Options{CAFile: authority.CertFile, CertFile: tc.pair.CertFile, KeyFile: tc.pair.KeyFile})
		if status, err := c.GetStatus(t.Context(), &pb.GetStatusRequest{}); status.GetCaller() != tc.want {
			t.Errorf("gRPC with %q: got %v, %v", tc.pair.CertFile, status, err)
		}
	}
	if _, err := s.Client.GetStatus(t.Context(), &pb.GetStatusRequest{}); err == nil {
		t.Error("a call without TLS was answered")
	}

	r := restOf(t, s)
	r.client.Transport = &http.Transport{TLSClientConfig: trusting(authority)}
	r.ok("GET /readyz", "")
	if got := r.call("GET /v1/status", ""); got.code != http.StatusUnauthorized {
		t.Errorf("REST without a certificate: %v", got)
	}
	r.client.CloseIdleConnections()
	withPair := trusting(authority)
	pair, err := tls.LoadX509KeyPair(alice.CertFile, alice.KeyFile)
	must(t, err)
	withPair.Certificates = []tls.Certificate{pair}
	r.client.Transport = &http.Transport{TLSClientConfig: withPair, ForceAttemptHTTP2: true}
	if got := r.ok("GET /v1/status", ""); !strings.Contains(got, "alice") {
		t.Errorf("REST with a certificate: %s", got)
	}
	r.client.CloseIdleConnections()
}

func TestNewCertificateIsServedWithoutARestart(t *testing.T) {
	authority, config := newAuthority(t)
	s := servertest.Start(t, func(c *server.Config) { c.Access = config })
	_, err := authority.Server([]string{"place.example"})
	must(t, err)
	byNewName := trusting(authority)
	byNewName.ServerName, byNewName.NextProtos = "place.example", []string{"h2"}
	for _, address := range []string{s.GRPCAddr(), s.HTTPAddr()} {
		eventually(t, address+" has the new name", func() bool {
			conn, err := tls.Dial("tcp", address, byNewName)
			return err == nil && conn.Close() == nil
		})
	}
}

func TestOpenAddressIsRefusedWithoutProtection(t *testing.T) {
	_, mutual := newAuthority(t)
	for name, config := range map[string]access.Config{
		"nothing":     {},
		"only TLS":    {CertFile: mutual.CertFile, KeyFile: mutual.KeyFile},
		"only tokens": {AccessFile: replaceFile(t, t.TempDir(), "access.yaml", accessFile(""))},
	} {
		for _, addresses := range [][2]string{{":0", "127.0.0.1:0"}, {"127.0.0.1:0", "0.0.0.0:0"}} {
			s, err := server.Start(t.Context(), server.Config{Data: t.TempDir(), GRPCAddr: addresses[0], HTTPAddr: addresses[1], Access: config})
			if !errors.Is(err, server.ErrExposed) {
				t.Errorf("%s on %v: got %v", name, addresses, err)
			}
			if err == nil {
				must(t, s.Close())
			}
		}
	}
}
