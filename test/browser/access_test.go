//go:build e2e

package browser

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/security"
	"github.com/chromedp/chromedp"
	"github.com/google/renameio/v2"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
	"github.com/topoplace/topoplace/service/server"
)

func TestAReaderLearnsThatAccessHasEnded(t *testing.T) {
	const token = "reader-0123456789abcdef"
	authority, err := certs.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	pair, err := authority.Server(nil)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "access.yaml")
	allow := func(caller string) {
		if err := renameio.WriteFile(file, []byte("callers: ["+caller+"]"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	allow("{name: reader, role: viewer, token: " + token + "}")
	b := newTab(t, func(c *server.Config) {
		c.Access = access.Config{CertFile: pair.CertFile, KeyFile: pair.KeyFile, AccessFile: file, ReloadInterval: 10 * time.Millisecond}
	})
	// The browser does not know this test's own authority.
	_, err = chromedp.Call(b.ctx, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
	b.must(err)
	_, err = chromedp.Call(b.ctx, network.SetExtraHTTPHeaders, network.SetExtraHTTPHeadersParams{Headers: network.Headers{"Authorization": "Bearer " + token}})
	b.must(err)
	b.expected = "status of 40"
	b.open("/")
	b.see("Live", "topoplace agent --server "+b.server.GRPCAddr())

	allow("{name: other, role: viewer, token: other-0123456789abcdef}")
	b.see("No access", "no longer accepts your credentials", "!connection to the server is lost")

	allow("{name: reader, role: viewer, namespaces: [lab], token: " + token + "}")
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if b.evaluate(`(fetch("/").then((reply) => (window.answered = reply.status)), window.answered)`) == "403" {
			break
		}
	}
	b.open("/")
	b.see("Forbidden: ", "!{")
}
