// Package certs keeps a small site's certificate authority in one folder, and
// issues the server's and its callers' certificates from it.
//
// It never replaces the authority, and replaces another certificate only when
// that is no longer what was asked for, or is soon to expire.
package certs

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/api/convert"
)

// DefaultLifetime is how long a certificate is valid unless told otherwise.
const DefaultLifetime = 365 * 24 * time.Hour

const (
	authorityLifetime = 10 * DefaultLifetime
	// clockSlack lets a machine whose clock is a little behind use a new certificate.
	clockSlack = time.Hour
)

// Pair is a certificate and its key, on disk.
type Pair struct {
	CertFile, KeyFile string
	Certificate       *x509.Certificate
	// Outcome is "created", "replaced" or "kept".
	Outcome string
}

// Authority issues certificates into its folder.
type Authority struct {
	Pair
	// Lifetime is that of the certificates it issues.
	Lifetime time.Duration
	// Renew replaces even the certificates that would be kept.
	Renew bool

	dir string
	key crypto.PrivateKey
}

// Open reads the authority in dir, or creates one.
func Open(dir string) (*Authority, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	a := &Authority{dir: dir, Lifetime: DefaultLifetime}
	a.Pair = a.pair("ca")
	if absent(a.CertFile) && absent(a.KeyFile) {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "topoplace CA " + rand.Text()[:8]}, NotAfter: time.Now().Add(authorityLifetime),
			IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
		}
		if err := a.write(&a.Pair, template); err != nil {
			return nil, err
		}
		a.Outcome = "created"
	}
	loaded, err := tls.LoadX509KeyPair(a.CertFile, a.KeyFile)
	switch {
	case err != nil:
		return nil, fmt.Errorf("the authority in %s needs both ca.crt and ca.key: %w", dir, err)
	case !loaded.Leaf.IsCA:
		return nil, fmt.Errorf("%s is not a certificate authority", a.CertFile)
	case time.Now().After(loaded.Leaf.NotAfter):
		return nil, fmt.Errorf("%s has expired; make a new authority in an empty folder", a.CertFile)
	}
	a.Certificate, a.key = loaded.Leaf, loaded.PrivateKey
	return a, nil
}

func absent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func (a *Authority) pair(base string) Pair {
	return Pair{CertFile: filepath.Join(a.dir, base+".crt"), KeyFile: filepath.Join(a.dir, base+".key"), Outcome: "kept"}
}

// CheckHost refuses what cannot be a name or address in a server's certificate.
func CheckHost(host string) error {
	if net.ParseIP(host) == nil && len(validation.IsDNS1123Subdomain(strings.ToLower(strings.TrimPrefix(host, "*.")))) > 0 {
		return fmt.Errorf("%q is not a DNS name or an IP address; leave out any scheme and port", host)
	}
	return nil
}

// Server issues server.crt for loopback, the given hosts, and those that it already has.
func (a *Authority) Server(hosts []string) (Pair, error) {
	pair := a.pair("server")
	all := append([]string{"localhost", "127.0.0.1", "::1"}, hosts...)
	if old, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile); err == nil {
		all = append(all, Hosts(old.Leaf)...)
	}
	for i, host := range all {
		if err := CheckHost(host); err != nil {
			return Pair{}, err
		}
		if all[i] = strings.ToLower(host); net.ParseIP(host) != nil {
			all[i] = net.ParseIP(host).String()
		}
	}
	slices.Sort(all)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "topoplace server"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}
	for _, host := range slices.Compact(all) {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.issue(pair, template)
}

// Hosts lists the names and addresses that a server's certificate is good for.
func Hosts(c *x509.Certificate) []string {
	return slices.Concat(c.DNSNames, convert.Map(c.IPAddresses, net.IP.String))
}

// CheckCaller refuses a principal that no certificate can be issued for.
func CheckCaller(p *access.Principal) error {
	return errors.Join(p.Check(), convert.Name("name", p.Name))
}

// Client issues ROLE-NAME.crt, or ROLE.crt for a caller that is named after its role.
func (a *Authority) Client(p *access.Principal) (Pair, error) {
	if err := CheckCaller(p); err != nil {
		return Pair{}, err
	}
	base := string(p.Role)
	if p.Name != base {
		base += "-" + p.Name
	}
	return a.issue(a.pair(base), &x509.Certificate{Subject: p.Subject(), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
}

func (a *Authority) issue(pair Pair, template *x509.Certificate) (Pair, error) {
	old, err := tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile)
	if err == nil && !a.Renew && a.stillGood(old.Leaf, template) {
		pair.Certificate = old.Leaf
		return pair, nil
	}
	if pair.Outcome = "replaced"; absent(pair.CertFile) {
		pair.Outcome = "created"
	}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	if template.NotAfter = time.Now().Add(a.Lifetime); template.NotAfter.After(a.Certificate.NotAfter) {
		template.NotAfter = a.Certificate.NotAfter
	}
	err = a.write(&pair, template)
	return pair, err
}

// stillGood is false in the last third of a certificate's life.
func (a *Authority) stillGood(old, want *x509.Certificate) bool {
	facts := func(c *x509.Certificate) []string {
		return slices.Sorted(slices.Values(slices.Concat([]string{c.Subject.CommonName}, c.Subject.Organization, c.Subject.OrganizationalUnit, Hosts(c))))
	}
	return old.CheckSignatureFrom(a.Certificate) == nil && slices.Equal(facts(old), facts(want)) &&
		time.Until(old.NotAfter) > old.NotAfter.Sub(old.NotBefore)/3
}

// write makes a key and its certificate, which is self-signed while the authority has none.
func (a *Authority) write(pair *Pair, template *x509.Certificate) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template.NotBefore = time.Now().Add(-clockSlack)
	parent, signer := a.Certificate, a.key
	if parent == nil {
		parent, signer = template, key
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return fmt.Errorf("issue %s: %w", pair.CertFile, err)
	}
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if pair.Certificate, err = x509.ParseCertificate(certificate); err != nil {
		return err
	}
	if err := writePEM(pair.KeyFile, "PRIVATE KEY", secret, 0o600); err != nil {
		return err
	}
	return writePEM(pair.CertFile, "CERTIFICATE", certificate, 0o644)
}

// writePEM replaces a file in one step, since a running server may be reading it.
func writePEM(path, kind string, der []byte, mode fs.FileMode) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(mode))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // It only removes a file that was never put in place.
	if err := pem.Encode(file, &pem.Block{Type: kind, Bytes: der}); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
