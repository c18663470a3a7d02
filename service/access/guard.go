package access

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
)

// Config names the files that secure a server. With its zero value, a caller is known by its Connection.
type Config struct {
	// CertFile and KeyFile turn TLS on, on both ports.
	CertFile, KeyFile string
	// ClientCAFile holds the authorities whose client certificates identify callers.
	ClientCAFile string
	// AccessFile lists callers, their roles and their tokens.
	AccessFile string
	// AgentOf, if set, is asked about each token that AccessFile lacks, on every
	// call. It returns the node whose agent holds it, or nothing for a stranger.
	AgentOf func(token string) (node string, err error)
	// AllowedHosts are further names that HTTP requests may be addressed to. "*" is any.
	AllowedHosts []string
	// ReloadInterval is how often the files are compared. The default is two seconds.
	ReloadInterval time.Duration
}

// Authenticates reports whether callers must prove who they are.
func (c Config) Authenticates() bool {
	return c.ClientCAFile != "" || c.AccessFile != "" || c.AgentOf != nil
}

// Guard checks credentials against a Config's files. It is safe for concurrent use.
type Guard struct {
	config  Config
	hosts   map[string]bool
	tls     *reloading[tls.Config]
	callers *reloading[callers]
	// peerSecret and peerTLS are set on a replica.
	peerSecret *PeerSecret
	peerTLS    *tls.Config
}

// NewGuard loads the files.
func NewGuard(c Config) (*Guard, error) {
	switch {
	case (c.CertFile == "") != (c.KeyFile == ""):
		return nil, errors.New("the server's certificate and its key must be given together")
	case c.ClientCAFile != "" && c.CertFile == "":
		return nil, errors.New("client certificates need TLS: give the server a certificate and key too")
	}
	g := &Guard{config: c, hosts: knownHosts(c.AllowedHosts)}
	var errTLS, errCallers error
	if c.CertFile != "" {
		g.tls, errTLS = newReloading("TLS certificates", c.loadTLS)
	}
	if c.AccessFile != "" {
		g.callers, errCallers = newReloading("access file", func(read readFunc) (*callers, error) { return loadCallers(c.AccessFile, read) })
	}
	if err := errors.Join(errTLS, errCallers); err != nil {
		return nil, err
	}
	return g, nil
}

// Run reloads the files as they change, until ctx ends.
func (g *Guard) Run(ctx context.Context, log *slog.Logger) {
	interval := g.config.ReloadInterval
	if interval <= 0 {
		interval = 2 * time.Second
	}
	for tick := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			g.tls.refresh(log)
			g.callers.refresh(log)
		}
	}
}

func (c Config) loadTLS(read readFunc) (*tls.Config, error) {
	certificate, errCertificate := read(c.CertFile)
	key, errKey := read(c.KeyFile)
	if err := errors.Join(errCertificate, errKey); err != nil {
		return nil, fmt.Errorf("server certificate: %w", err)
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("server certificate %s with key %s: %w", c.CertFile, c.KeyFile, err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}
	if c.ClientCAFile == "" {
		return config, nil
	}
	authorities, err := read(c.ClientCAFile)
	if err != nil {
		return nil, fmt.Errorf("client CA: %w", err)
	}
	// A caller without a certificate may have a token, or be a health probe.
	config.ClientAuth, config.ClientCAs = tls.VerifyClientCertIfGiven, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("client CA %s holds no PEM certificate", c.ClientCAFile)
	}
	return config, nil
}

// TLS returns a configuration that follows the files, or nil where TLS is off.
func (g *Guard) TLS() *tls.Config {
	if g.tls == nil {
		return nil
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			if g.peerTLS != nil && hello.ServerName == peerName {
				return g.peerTLS, nil
			}
			return g.tls.current.Load(), nil
		},
	}
}

// Certificate returns the server's current certificate, or nil where TLS is off.
func (g *Guard) Certificate() *x509.Certificate {
	if g.tls == nil {
		return nil
	}
	return g.tls.current.Load().Certificates[0].Leaf
}

// Authenticates reports whether callers must prove who they are.
func (g *Guard) Authenticates() bool { return g.config.Authenticates() }

// Credentials are what a caller presented.
type Credentials struct {
	// Authorization is the header of that name.
	Authorization string
	// TLS is nil on a connection without it.
	TLS *tls.ConnectionState
	// Connection counts only on a server without authentication.
	Connection *Connection
	// ForwardedIdentity is set on a call from another replica. The other fields are then ignored.
	ForwardedIdentity string
}

// UnauthenticatedError reports missing or wrong credentials.
type UnauthenticatedError struct{ message string }

func (e *UnauthenticatedError) Error() string { return e.message }

func unauthenticated(format string, args ...any) error {
	return &UnauthenticatedError{fmt.Sprintf(format, args...)}
}

// Authenticate returns the caller, an *UnauthenticatedError, ErrUndecided or ErrWrongPeerSecret. A
// token counts before a certificate, and a wrong one is never excused by a certificate.
func (g *Guard) Authenticate(c Credentials) (*Principal, error) {
	if c.ForwardedIdentity != "" {
		return g.forwardedCaller(c.ForwardedIdentity)
	}
	if !g.Authenticates() {
		return c.Connection.identify()
	}
	known := &callers{}
	if g.callers != nil {
		known = g.callers.current.Load()
	}
	switch {
	case c.Authorization != "":
		return g.bearerOf(tokenOf(c.Authorization), known)
	case c.TLS != nil && len(c.TLS.VerifiedChains) > 0:
		return known.holderOf(c.TLS.VerifiedChains[0][0])
	}
	return nil, unauthenticated("this server needs a bearer token or a client certificate")
}

// ErrUndecided means that a token could not be checked, and may yet be good.
var ErrUndecided = errors.New("the token cannot be checked at the moment")

func (g *Guard) bearerOf(token string, known *callers) (*Principal, error) {
	if token == "" {
		return nil, unauthenticated("the Authorization header holds no bearer token")
	}
	if p := known.byToken[sha256.Sum256([]byte(token))]; p != nil {
		return p, nil
	}
	if g.config.AgentOf != nil {
		switch node, err := g.config.AgentOf(token); {
		case err != nil:
			// The cause is not for a caller who is still unknown.
			return nil, ErrUndecided
		case node != "":
			return &Principal{Name: node, Role: Agent}, nil
		}
	}
	return nil, unauthenticated("the token is not known to this server")
}

// tokenOf also takes a token as the password of Basic authentication, which is what a browser can send.
func tokenOf(authorization string) string {
	scheme, value, _ := strings.Cut(authorization, " ")
	value = strings.TrimSpace(value)
	if strings.EqualFold(scheme, "Bearer") {
		return value
	}
	if pair, err := base64.StdEncoding.DecodeString(value); err == nil && strings.EqualFold(scheme, "Basic") {
		_, password, _ := strings.Cut(string(pair), ":")
		return password
	}
	return ""
}

func (c *callers) holderOf(certificate *x509.Certificate) (*Principal, error) {
	name := certificate.Subject.CommonName
	// A connection can outlive the certificate that it was made with.
	if time.Now().After(certificate.NotAfter) {
		return nil, unauthenticated("the client certificate of %q has expired", name)
	}
	if p := c.byName[name]; p != nil {
		return p, nil
	}
	p, err := FromSubject(certificate.Subject)
	if err != nil {
		return nil, unauthenticated("the client certificate of %q gives no role: %v", name, err)
	}
	return p, nil
}
