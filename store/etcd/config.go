package etcd

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// The defaults.
const (
	DefaultPrefix          = "/topoplace"
	DefaultLease           = 5 * time.Second
	DefaultCompactInterval = time.Minute
)

// minLease is the shortest that etcd grants with its default election time-out.
const minLease = 2 * time.Second

// Config says where the records are. Only Endpoints is required.
type Config struct {
	// Endpoints are the members' client addresses: HOST:PORT, or that after http:// or https://.
	Endpoints []string
	// Prefix starts every key, so that several stores can share one etcd.
	Prefix string
	// CAFile holds the authorities of etcd's certificates. Without it the system's are used.
	CAFile string
	// CertFile and KeyFile identify this process to etcd. They are read again for each connection.
	CertFile, KeyFile string
	// User and PasswordFile sign in to an etcd that has authentication enabled.
	User, PasswordFile string
	// Lease is how long a silent leader keeps its place, in whole seconds.
	Lease time.Duration
	// CompactInterval is how often the leader drops etcd's own history. Zero leaves that to others.
	CompactInterval time.Duration
	// CompactShared has it do so even if etcd holds, or may hold, other programs' keys. They lose their history too.
	CompactShared bool
	Logger        *slog.Logger
}

// Check refuses a configuration that cannot work. It reads no file.
func (c Config) Check() error {
	switch {
	case len(c.Endpoints) == 0:
		return errors.New("etcd needs at least one endpoint")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("the certificate for etcd and its key must be given together")
	case (c.User == "") != (c.PasswordFile == ""):
		return errors.New("the user for etcd and its password file must be given together")
	case c.Lease != 0 && (c.Lease < minLease || c.Lease%time.Second != 0):
		return fmt.Errorf("an etcd lease is whole seconds, and at least %s, not %s", minLease, c.Lease)
	case c.CompactInterval < 0:
		return errors.New("the interval between compactions of etcd cannot be negative")
	case c.CompactInterval == 0 && c.CompactShared:
		return errors.New("a shared etcd cannot be compacted with an interval of 0, which turns compaction off")
	}
	for _, endpoint := range c.Endpoints {
		scheme, _, err := parseEndpoint(endpoint)
		if err != nil {
			return err
		}
		if c.usesTLS() && scheme == "http" {
			return fmt.Errorf("etcd endpoint %s cannot be combined with TLS", endpoint)
		}
	}
	return nil
}

func parseEndpoint(endpoint string) (scheme, host string, err error) {
	if strings.Contains(endpoint, "@") {
		return "", "", errors.New("an etcd endpoint cannot hold credentials; give a user and a password file")
	}
	full := endpoint
	if !strings.Contains(endpoint, "://") {
		full = "//" + endpoint
	}
	u, err := url.Parse(full)
	if err != nil || !slices.Contains([]string{"", "http", "https"}, u.Scheme) || u.Hostname() == "" || u.Port() == "" ||
		!strings.HasSuffix(strings.TrimSuffix(full, "/"), "//"+net.JoinHostPort(u.Hostname(), u.Port())) {
		return "", "", fmt.Errorf("etcd endpoint %q is not like HOST:2379 or https://HOST:2379", endpoint)
	}
	return u.Scheme, u.Hostname(), nil
}

func (c Config) usesTLS() bool {
	return c.CAFile != "" || c.CertFile != "" || slices.ContainsFunc(c.Endpoints, func(e string) bool { return strings.HasPrefix(e, "https://") })
}

// Exposed reports whether traffic to etcd would leave this machine without TLS.
func (c Config) Exposed() bool {
	return !c.usesTLS() && slices.ContainsFunc(c.Endpoints, func(endpoint string) bool {
		_, host, _ := parseEndpoint(endpoint) // Check reports a malformed one.
		ip, err := netip.ParseAddr(host)
		return host != "localhost" && (err != nil || !ip.IsLoopback())
	})
}

// loadTLS returns nil where TLS is off.
func (c Config) loadTLS() (*tls.Config, error) {
	if !c.usesTLS() {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		authorities, err := os.ReadFile(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("etcd CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("etcd CA %s holds no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile == "" {
		return config, nil
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.loadCertificate() }
	_, err := c.loadCertificate()
	return config, err
}

func (c Config) loadCertificate() (*tls.Certificate, error) {
	certificate, errCertificate := os.ReadFile(c.CertFile)
	key, errKey := os.ReadFile(c.KeyFile)
	if err := errors.Join(errCertificate, errKey); err != nil {
		return nil, fmt.Errorf("certificate for etcd: %w", err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("certificate for etcd %s with key %s: %w", c.CertFile, c.KeyFile, err)
	}
	return &pair, nil
}

func (c Config) password() (string, error) {
	if c.PasswordFile == "" {
		return "", nil
	}
	text, err := os.ReadFile(c.PasswordFile)
	if err != nil {
		return "", fmt.Errorf("etcd password: %w", err)
	}
	text = bytes.TrimRight(text, "\r\n")
	if len(text) == 0 {
		return "", fmt.Errorf("etcd password file %s is empty", c.PasswordFile)
	}
	return string(text), nil
}
