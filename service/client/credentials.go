package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
)

// ErrPlaintextToken is Dial's refusal to send a token where others could read it.
var ErrPlaintextToken = errors.New("the token would cross the network without TLS")

// reloaded is a value read from files. While the files are unreadable, as they
// can be halfway through a rotation, the last good value serves.
type reloaded[T any] struct {
	load   func() (T, error)
	maxAge time.Duration

	mu     sync.Mutex
	value  T
	loaded time.Time
}

func newReloaded[T any](maxAge time.Duration, load func() (T, error)) (*reloaded[T], error) {
	value, err := load()
	if err != nil {
		return nil, err
	}
	return &reloaded[T]{load: load, maxAge: maxAge, value: value, loaded: time.Now()}, nil
}

func (r *reloaded[T]) get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.loaded) >= r.maxAge {
		if value, err := r.load(); err == nil {
			r.value = value
		}
		r.loaded = time.Now()
	}
	return r.value
}

// fileTLS reads its certificates for each handshake.
type fileTLS struct {
	credentials.TransportCredentials
	config     *reloaded[*tls.Config]
	serverName string
}

func newFileTLS(o Options) (credentials.TransportCredentials, error) {
	if (o.CertFile == "") != (o.KeyFile == "") {
		return nil, errors.New("a client certificate and its key must be given together")
	}
	config, err := newReloaded(0, func() (*tls.Config, error) { return loadTLS(o) })
	if err != nil {
		return nil, err
	}
	return fileTLS{credentials.NewTLS(nil), config, o.ServerName}, nil
}

func (f fileTLS) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	if f.serverName != "" {
		authority = f.serverName
	}
	return credentials.NewTLS(f.config.get()).ClientHandshake(ctx, authority, conn)
}

func (f fileTLS) Clone() credentials.TransportCredentials { return f }

func loadTLS(o Options) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if o.CAFile != "" {
		authorities, err := readText("CA file", o.CAFile)
		if err != nil {
			return nil, err
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("CA file %s holds no PEM certificate", o.CAFile)
		}
	}
	if o.CertFile == "" {
		return config, nil
	}
	certificate, err := readText("client certificate", o.CertFile)
	if err != nil {
		return nil, err
	}
	key, err := readText("client key", o.KeyFile)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	if err != nil {
		return nil, fmt.Errorf("client certificate %s with key %s: %w", o.CertFile, o.KeyFile, err)
	}
	config.Certificates = []tls.Certificate{pair}
	return config, nil
}

// fileToken sends a file's content as a bearer token.
type fileToken struct{ *reloaded[string] }

func newFileToken(path string) (fileToken, error) {
	token, err := newReloaded(time.Second, func() (string, error) {
		text, err := readText("token file", path)
		if err != nil {
			return "", err
		}
		token := strings.TrimSpace(string(text))
		if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
			return "", fmt.Errorf("token file %s must hold one token: printable ASCII, without spaces or a byte-order mark", path)
		}
		return token, nil
	})
	return fileToken{token}, err
}

func (f fileToken) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + f.get()}, nil
}

// RequireTransportSecurity is false because Dial has already decided, knowing the addresses.
func (fileToken) RequireTransportSecurity() bool { return false }

func readText(what, path string) ([]byte, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", what, err)
	}
	return raw, nil
}
