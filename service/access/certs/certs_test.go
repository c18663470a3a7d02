package certs_test

import (
	"crypto/x509"
	"os"
	"testing"
	"time"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
)

func open(t *testing.T, dir string) *certs.Authority {
	t.Helper()
	a, err := certs.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return a
}

func TestRunningAgainAddsAndKeeps(t *testing.T) {
	dir := t.TempDir()
	roots := x509.NewCertPool()
	roots.AddCert(open(t, dir).Certificate)
	for _, step := range []struct{ host, want string }{{"a.example", "created"}, {"A.example", "kept"}, {"10.0.0.1", "replaced"}} {
		pair, err := open(t, dir).Server([]string{step.host})
		if err != nil || pair.Outcome != step.want {
			t.Fatalf("%s: got %q, %v; want %q", step.host, pair.Outcome, err, step.want)
		}
		for _, name := range []string{"a.example", "localhost", step.host} {
			if _, err := pair.Certificate.Verify(x509.VerifyOptions{Roots: roots, DNSName: name}); err != nil {
				t.Errorf("after %s: %v", step.host, err)
			}
		}
	}
}

func TestClientCertificateCarriesItsRights(t *testing.T) {
	a := open(t, t.TempDir())
	for _, step := range []struct {
		namespaces []string
		want       string
	}{{[]string{"a", "b"}, "created"}, {[]string{"a", "b"}, "kept"}, {[]string{"a"}, "replaced"}} {
		want := &access.Principal{Name: "ci", Role: access.Scheduler, Namespaces: step.namespaces}
		pair, err := a.Client(want)
		if err != nil || pair.Outcome != step.want {
			t.Fatalf("%v: got %q, %v; want %q", step.namespaces, pair.Outcome, err, step.want)
		}
		if got, err := access.FromSubject(pair.Certificate.Subject); err != nil || !got.Equal(want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
		if info, err := os.Stat(pair.KeyFile); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the key is not private: %v, %v", info, err)
		}
	}
}

func TestCertificateNearItsEndIsReplaced(t *testing.T) {
	a := open(t, t.TempDir())
	a.Lifetime = time.Minute
	for _, want := range []string{"created", "replaced"} {
		if pair, err := a.Server(nil); err != nil || pair.Outcome != want {
			t.Fatalf("got %q, %v; want %q", pair.Outcome, err, want)
		}
	}
}

func TestAuthorityWithoutItsKeyIsNotReplaced(t *testing.T) {
	dir := t.TempDir()
	if err := os.Remove(open(t, dir).KeyFile); err != nil {
		t.Fatal(err)
	}
	if _, err := certs.Open(dir); err == nil {
		t.Error("a new authority was made over the old certificate")
	}
}

func TestNameCannotLeaveTheFolder(t *testing.T) {
	if pair, err := open(t, t.TempDir()).Client(&access.Principal{Name: "/../../x", Role: access.User}); err == nil {
		t.Errorf("wrote %s", pair.CertFile)
	}
}
