package access_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/topoplace/topoplace/service/access"
)

const secret = "s3cret-0123456789"

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
	return path
}

func guardFor(t *testing.T, dir, text string) *access.Guard {
	t.Helper()
	g, err := access.NewGuard(access.Config{AccessFile: write(t, filepath.Join(dir, "access.yaml"), text), ReloadInterval: time.Millisecond})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func who(g *access.Guard, c access.Credentials) string {
	p, err := g.Authenticate(c)
	if err != nil {
		return "refused"
	}
	return fmt.Sprintf("%s %s %v", p.Name, p.Role, p.Namespaces)
}

func bearer(token string) access.Credentials {
	return access.Credentials{Authorization: "Bearer " + token}
}

func certified(subject pkix.Name, life time.Duration) access.Credentials {
	return access.Credentials{TLS: &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{{Subject: subject, NotAfter: time.Now().Add(life)}}}}}
}

func TestAuthenticate(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "ci.token"), secret+"-file\r\n")
	g := guardFor(t, dir, fmt.Sprintf(`callers:
- {name: root, role: admin, token: %s}
- {name: ci, role: scheduler, namespaces: [build], tokenFile: ci.token}
- {name: ci, role: scheduler, namespaces: [build], tokenSHA256: "%x"}
- {name: gone, role: none}`, secret, sha256.Sum256([]byte(secret+"-hashed"))))
	alice := (&access.Principal{Name: "alice", Role: access.User, Namespaces: []string{"lab"}}).Subject()
	unverified := access.Credentials{TLS: &tls.ConnectionState{PeerCertificates: certified(alice, time.Hour).TLS.VerifiedChains[0]}}
	for name, tc := range map[string]struct {
		credentials access.Credentials
		want        string
	}{
		"nothing":                {access.Credentials{}, "refused"},
		"token":                  {bearer(secret), "root admin []"},
		"token from a file":      {bearer(secret + "-file"), "ci scheduler [build]"},
		"token by its digest":    {bearer(secret + "-hashed"), "ci scheduler [build]"},
		"empty token":            {bearer(""), "refused"},
		"token as a password":    {access.Credentials{Authorization: "Basic " + base64.StdEncoding.EncodeToString([]byte("x:"+secret))}, "root admin []"},
		"certificate":            {certified(alice, time.Hour), "alice user [lab]"},
		"expired certificate":    {certified(alice, -time.Second), "refused"},
		"unverified certificate": {unverified, "refused"},
		"for another purpose":    {certified(pkix.Name{CommonName: "mail", Organization: []string{"admin"}}, time.Hour), "refused"},
		"role from the file":     {certified(pkix.Name{CommonName: "ci"}, time.Hour), "ci scheduler [build]"},
		"revoked":                {certified((&access.Principal{Name: "gone", Role: access.Admin}).Subject(), time.Hour), "gone none []"},
		"wrong token beside it":  {access.Credentials{Authorization: "Bearer wrong", TLS: certified(alice, time.Hour).TLS}, "refused"},
	} {
		if got := who(g, tc.credentials); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestUnknownTokensGoToAgentOf(t *testing.T) {
	g, err := access.NewGuard(access.Config{AgentOf: func(token string) (string, error) {
		if token == "unreachable" {
			return "", errors.New("no cluster")
		}
		return map[string]string{secret: "gpu-1"}[token], nil
	}})
	if err != nil {
		t.Fatal(err)
	}
	if got := who(g, bearer(secret)) + ", " + who(g, bearer("other")) + ", " + who(g, access.Credentials{}); got != "gpu-1 agent [], refused, refused" {
		t.Errorf("got %s", got)
	}
	if _, err := g.Authenticate(bearer("unreachable")); !errors.Is(err, access.ErrUndecided) {
		t.Errorf("got %v", err)
	}
}

func TestAccessFileHoweverSaved(t *testing.T) {
	text := "# Who may call.\ncallers:\n  - name: root\n    role: admin\n    token: " + secret + "\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{"\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), wide, "---\n" + text + "---\n"} {
		if got := who(guardFor(t, t.TempDir(), saved), bearer(secret)); got != "root admin []" {
			t.Errorf("%q: got %q", saved, got)
		}
	}
}

func TestBadAccessFilesAreRefusedWithoutQuotingSecrets(t *testing.T) {
	for _, tc := range []struct{ text, want string }{
		{``, `"callers"`},
		{`SECRET`, "line 1"},
		{`SECRET: admin`, "line 1"},
		{`callers: [SECRET]`, "want a name and a role"},
		{`callers: [{name: a, role: admin, SECRET}]`, "the key is not"},
		{`callers: [{name: a, role: user, namespaces: SECRET}]`, "namespaces: has the wrong type"},
		{`callers: [{name: a, role: user, namespaces: []}]`, "namespaces: is empty"},
		{`callers: [{name: a, role: admin, namespaces: [x]}]`, "cannot limit"},
		{`callers: [{name: a, role: boss}]`, "role"},
		{`callers: [{name: system, role: admin}]`, "kept for the server"},
		{`callers: [{name: a, role: admin, token: short}]`, "at least 16"},
		{`callers: [{name: a, role: admin, token: ""}]`, "at least 16"},
		{`callers: [{name: a, role: admin, tokenFile: absent}]`, "absent"},
		{`callers: [{name: a, role: admin, tokenSHA256: SECRET}]`, "64 hexadecimal"},
		{`callers: [{name: a, role: admin, token: SECRET}, {name: b, role: user, token: SECRET}]`, "same token"},
		{`callers: [{name: a, role: admin}, {name: a, role: user}]`, "other rights"},
		{"callers: []\n---\ncallers: [{name: a, role: none}]", "second document"},
	} {
		path := write(t, filepath.Join(t.TempDir(), "f"), strings.ReplaceAll(tc.text, "SECRET", secret))
		_, err := access.NewGuard(access.Config{AccessFile: path})
		if err == nil || !strings.Contains(err.Error(), tc.want) || strings.Contains(err.Error(), secret[:6]) {
			t.Errorf("%s: got %v, want %q and no secret", tc.text, err, tc.want)
		}
	}
}

type syncedLog struct {
	sync.Mutex
	text bytes.Buffer
}

func (l *syncedLog) Write(p []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(p)
}

func (l *syncedLog) has(text string) bool {
	l.Lock()
	defer l.Unlock()
	return strings.Contains(l.text.String(), text)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func TestTokensReloadAndABrokenFileKeepsTheLastGood(t *testing.T) {
	dir, log := t.TempDir(), &syncedLog{}
	tokenFile := write(t, filepath.Join(dir, "token"), secret)
	g := guardFor(t, dir, `callers: [{name: root, role: admin, tokenFile: token}]`)
	go g.Run(t.Context(), slog.New(slog.NewTextHandler(log, nil)))

	write(t, tokenFile, "short")
	eventually(t, "the fault is logged", func() bool { return log.has("cannot reload") })
	if who(g, bearer(secret)) == "refused" {
		t.Error("a broken file locked its caller out")
	}
	write(t, tokenFile, secret+"-next")
	eventually(t, "the new token works", func() bool { return who(g, bearer(secret+"-next")) != "refused" })
	if who(g, bearer(secret)) != "refused" || log.has(secret) {
		t.Error("the old token still works, or was logged")
	}
}

func TestAgentsReachOnlyTheirNodes(t *testing.T) {
	own, pool := access.Principal{Name: "gpu-1", Role: access.Agent}, access.Principal{Name: "ds", Role: access.Agent, Nodes: []string{"gpu-*"}}
	got := []bool{own.OnNode("gpu-1"), own.OnNode("gpu-2"), pool.OnNode("gpu-2"), pool.OnNode("cpu-1"), pool.OnNode("ds")}
	if want := "[true false true false false]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestCheckSite(t *testing.T) {
	g, err := access.NewGuard(access.Config{AllowedHosts: []string{"Place.example.org"}})
	if err != nil {
		t.Fatal(err)
	}
	const link = "Sec-Fetch-Site=cross-site Sec-Fetch-Mode=navigate Sec-Fetch-Dest=document"
	for _, tc := range []struct {
		name, method, host, headers string
		api, page                   bool
	}{
		{"curl", "POST", "127.0.0.1:7411", "", true, true},
		{"IPv6", "GET", "[::1]:7411", "", true, true},
		{"allowed name", "GET", "place.example.org.", "Sec-Fetch-Site=none", true, true},
		{"own page", "POST", "localhost:7411", "Origin=http://localhost:7411 Sec-Fetch-Site=same-origin", true, true},
		{"rebound name", "GET", "other.example:7411", "Sec-Fetch-Site=same-origin", false, false},
		{"other origin", "POST", "localhost:7411", "Origin=http://other.example", false, false},
		{"other port", "POST", "localhost:7411", "Origin=http://localhost:8080", false, false},
		{"sandboxed page", "POST", "localhost:7411", "Origin=null", false, false},
		{"script tag", "GET", "localhost:7411", "Sec-Fetch-Site=same-site Sec-Fetch-Mode=no-cors", false, false},
		{"frame", "GET", "localhost:7411", "Sec-Fetch-Site=cross-site Sec-Fetch-Mode=navigate Sec-Fetch-Dest=iframe", false, false},
		{"link", "GET", "localhost:7411", link, false, true},
		{"form", "POST", "localhost:7411", link, false, false},
	} {
		r := httptest.NewRequest(tc.method, "http://"+tc.host+"/", nil)
		for header := range strings.FieldsSeq(tc.headers) {
			key, value, _ := strings.Cut(header, "=")
			r.Header.Set(key, value)
		}
		if api, page := g.CheckSite(r, false) == nil, g.CheckSite(r, true) == nil; api != tc.api || page != tc.page {
			t.Errorf("%s: the API admits it %v and a page %v, want %v and %v", tc.name, api, page, tc.api, tc.page)
		}
	}
}
