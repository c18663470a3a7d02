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

// VoucherHeader carries Credentials.Voucher, in HTTP and in gRPC.
const VoucherHeader = "Topoplace-Voucher"

// peerName is what one replica calls another in TLS. No host can have this name.
const peerName = "replica.topoplace.invalid"

// ErrStaleVoucher refuses a voucher that was not made with this server's Pass.
var ErrStaleVoucher = errors.New("the call was passed on for a leader that is not this server")

// Pass lets the replicas that hold it speak for their callers to the server
// that issued it. It lasts as long as that process, and must be kept from clients.
type Pass struct {
	Secret string `json:"secret"`
	// Certificate is what the server shows to replicas, which so need neither
	// its authority nor a name that it is certified for. It is empty where TLS is off.
	Certificate []byte `json:"certificate,omitempty"`
}

// IssuePass makes the guard honour a new pass. Call it once, before the guard is used.
func (g *Guard) IssuePass() (*Pass, error) {
	g.pass = &Pass{Secret: rand.Text()}
	if g.tls == nil {
		return g.pass, nil
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	// It is trusted for being in the pass, so its dates must not depend on anyone's clock.
	template := &x509.Certificate{DNSNames: []string{peerName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)}
	if g.pass.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, public, private); err != nil {
		return nil, err
	}
	g.peerTLS = &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{"h2", "http/1.1"},
		Certificates: []tls.Certificate{{Certificate: [][]byte{g.pass.Certificate}, PrivateKey: private}},
	}
	return g.pass, nil
}

// TLS returns a configuration that trusts the pass's issuer alone, or nil where that has TLS off.
func (p *Pass) TLS() (*tls.Config, error) {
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

// Vouch returns the voucher for a caller whose credentials have been checked.
func (p *Pass) Vouch(caller *Principal) string {
	encoded, _ := json.Marshal(caller) // Text always encodes.
	return p.Secret + "." + base64.RawURLEncoding.EncodeToString(encoded)
}

func (g *Guard) vouchedFor(voucher string) (*Principal, error) {
	secret, encoded, _ := strings.Cut(voucher, ".")
	if g.pass == nil || subtle.ConstantTimeCompare([]byte(secret), []byte(g.pass.Secret)) != 1 {
		return nil, ErrStaleVoucher
	}
	caller := &Principal{}
	text, err := base64.RawURLEncoding.DecodeString(encoded)
	switch {
	case err != nil || json.Unmarshal(text, caller) != nil:
		return nil, unauthenticated("the voucher names no caller")
	case caller.Name == Anonymous.Name && g.Authenticates():
		return nil, unauthenticated("the leader needs credentials, but the replica that took this call has no authentication configured")
	}
	return caller, nil
}
