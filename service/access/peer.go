package access

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// ForwardedIdentityHeader carries Credentials.ForwardedIdentity, in HTTP and in gRPC.
const ForwardedIdentityHeader = "Topoplace-Voucher"

// peerName is what one replica calls another in TLS. No host can have this name.
const peerName = "replica.topoplace.invalid"

// ErrWrongPeerSecret refuses a forwarded identity that was not made with this server's PeerSecret.
var ErrWrongPeerSecret = errors.New("the call was passed on for a leader that is not this server")

// PeerSecret lets other replicas forward their callers' identities to the server
// that made it. It lasts as long as that process, and must be kept from clients.
type PeerSecret struct {
	Secret string `json:"secret"`
	// Certificate is a self-signed one that the server shows only to other replicas, so that they
	// need neither the authority nor the host names of its public one. It is empty where TLS is off.
	Certificate []byte `json:"certificate,omitempty"`
}

// NewPeerSecret makes a secret that the guard then accepts. Call it once, before the guard is used.
func (g *Guard) NewPeerSecret() (*PeerSecret, error) {
	g.peerSecret = &PeerSecret{Secret: rand.Text()}
	if g.tls == nil {
		return g.peerSecret, nil
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	// Replicas trust this very certificate, so it is valid at any time, whatever their clocks say.
	template := &x509.Certificate{DNSNames: []string{peerName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	if g.peerSecret.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, public, private); err != nil {
		return nil, err
	}
	g.peerTLS = &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2", "http/1.1"},
		Certificates: []tls.Certificate{{Certificate: [][]byte{g.peerSecret.Certificate}, PrivateKey: private}},
	}
	return g.peerSecret, nil
}

// TLS returns a configuration that trusts only the secret's maker, or nil where that server has TLS off.
func (p *PeerSecret) TLS() (*tls.Config, error) {
	if len(p.Certificate) == 0 {
		return nil, nil
	}
	certificate, err := x509.ParseCertificate(p.Certificate)
	if err != nil {
		return nil, fmt.Errorf("the leader's certificate: %w", err)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, ServerName: peerName, RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(certificate)
	return config, nil
}

// ForwardIdentity returns the value of ForwardedIdentityHeader for a caller whose credentials have been checked.
func (p *PeerSecret) ForwardIdentity(caller *Principal) string {
	encoded, _ := json.Marshal(caller) // Text always encodes.
	return p.Secret + "." + base64.RawURLEncoding.EncodeToString(encoded)
}

func (g *Guard) forwardedCaller(identity string) (*Principal, error) {
	secret, encoded, _ := strings.Cut(identity, ".")
	if g.peerSecret == nil || subtle.ConstantTimeCompare([]byte(secret), []byte(g.peerSecret.Secret)) != 1 {
		return nil, ErrWrongPeerSecret
	}
	caller := &Principal{}
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	switch {
	case err != nil || json.Unmarshal(text, caller) != nil:
		return nil, unauthenticated("the forwarded identity names no caller")
	case (caller.Name == Anonymous.Name || caller.Local) && g.Authenticates():
		return nil, unauthenticated("the leader needs credentials, but the replica that took this call has no authentication configured")
	}
	return caller, nil
}
