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
	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/server"
)

const token = "reader-0123456789abcdef"

// newGuardedTab is behind TLS, and sends the token. allow replaces the one caller that the server knows.
func newGuardedTab(t *testing.T, caller string) (b *tab, allow func(caller string)) {
	authority, err := certs.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	pair, err := authority.Server(nil)
	if err != nil {
		t.Fatal(err)
	}
	file := filepath.Join(t.TempDir(), "access.yaml")
	allow = func(caller string) {
		if err := renameio.WriteFile(file, []byte("callers: ["+caller+"]"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	allow(caller)
	b = newTab(t, func(c *server.Config) {
		c.Access = access.Config{CertFile: pair.CertFile, KeyFile: pair.KeyFile, AccessFile: file, ReloadInterval: 10 * time.Millisecond}
	})
	// The browser does not know this test's own authority.
	_, err = chromedp.Call(b.ctx, security.SetIgnoreCertificateErrors, security.SetIgnoreCertificateErrorsParams{Ignore: true})
	b.must(err)
	_, err = chromedp.Call(b.ctx, network.SetExtraHTTPHeaders, network.SetExtraHTTPHeadersParams{Headers: network.Headers{"Authorization": "Bearer " + token}})
	b.must(err)
	b.expected = "status of 40"
	return b, allow
}

func TestAReaderLearnsThatAccessHasEnded(t *testing.T) {
	b, allow := newGuardedTab(t, "{name: reader, role: viewer, token: "+token+"}")
	b.open("/")
	b.see("Live", "topoplace agent --server "+b.server.GRPCAddr())

	allow("{name: other, role: viewer, token: other-0123456789abcdef}")
	b.see("No access", "no longer accepts your credentials", "!connection to the server is lost")

	allow("{name: reader, role: viewer, namespaces: [lab], token: " + token + "}")
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if b.evaluate(`(fetch("/map").then((reply) => (window.answered = reply.status)), window.answered)`) == "403" {
			break
		}
	}
	b.open("/map")
	b.see("Forbidden: ", "!{")
}

func TestALimitedReaderGetsThePagesOfItsOwnNamespaces(t *testing.T) {
	b, _ := newGuardedTab(t, "{name: reader, role: user, namespaces: [vision, students], token: "+token+"}")
	_, err := demo.Start(b.ctx, b.server.Backend(), 1)
	b.must(err)
	onlyOwn := func(texts ...string) {
		t.Helper()
		b.see(texts...)
		b.await(`!/speech|foundation|research|transcribe|llm-pretrain/.test(document.documentElement.outerHTML)`)
		b.await(`[...document.links].every((a) => /^\/($|line|teams|reservations)/.test(a.pathname))`)
	}
	b.open("/")
	onlyOwn("Teams", "vision", "students", "Live")
	b.evaluate(`fetch(document.querySelector("[download]").href).then((reply) => reply.text()).then((text) => (window.csv = text))`)
	b.await(`window.csv?.includes(",vision,") && !csv.includes("speech")`)
	b.click(`nav a[href="/line"]`)
	onlyOwn("1 waiting", "students/thesis", "vision/augment", "Reclaimed")
	b.click(`[data-key=Waiting] .subject a`)
	onlyOwn("in line")
	b.open("/reservations/vision/augment")
	onlyOwn("asked to leave", "demo-pool-06")
	b.click(`nav a[href="/reservations"]`)
	onlyOwn("vision/sweep-1")
	for _, path := range []string{"/reservations/speech/transcribe", "/reservations/speech/absent", "/teams?namespace=speech"} {
		b.open(path)
		b.see("That is not yours to see")
	}
}
