//go:build e2e

// Package browser follows operators' paths through the dashboard in headless
// Chromium. Anything that a page logs as an error or a warning fails the test.
package browser

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/topoplace/topoplace/service/demo"
	"github.com/topoplace/topoplace/service/server"
	"github.com/topoplace/topoplace/service/server/servertest"
)

// browser is the one Chromium whose tabs the tests use.
var browser context.Context

func TestMain(m *testing.M) {
	stop, err := startBrowser()
	if err != nil {
		fmt.Fprintln(os.Stderr, "starting Chromium:", err)
		os.Exit(1)
	}
	status := m.Run()
	stop()
	os.Exit(status)
}

func startBrowser() (stop func(), err error) {
	program, err := exec.LookPath("chromium")
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	browser, _ = chromedp.NewContext(allocator) // Stopping the allocator ends it.
	if err := chromedp.Do(browser); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// tab is a browser tab on a server of its own.
type tab struct {
	t      *testing.T
	ctx    context.Context
	server *servertest.Server
	// expected is part of the only error that the pages may log. Empty allows none.
	expected string
}

func newTab(t *testing.T, adjust ...func(*server.Config)) *tab {
	b := &tab{t: t, server: servertest.Start(t, adjust...)}
	ctx, closeTab := chromedp.NewContext(browser)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	b.ctx = ctx
	messages, logged := chromedp.Console(ctx), make(chan []chromedp.ConsoleMessage)
	go func() {
		var all []chromedp.ConsoleMessage
		for message, err := range messages {
			if err != nil {
				break
			}
			all = append(all, message)
		}
		logged <- all
	}()
	t.Cleanup(func() {
		closeTab()
		cancel()
		for _, message := range <-logged {
			if b.expected == "" || !strings.Contains(message.Text, b.expected) {
				t.Errorf("console: %s", message)
			}
		}
	})
	b.do(chromedp.EmulateViewport(1280, 700))
	return b
}

// newDemoTab is on a demo that stands still.
func newDemoTab(t *testing.T) *tab {
	b := newTab(t)
	d, err := demo.Start(t.Context(), b.server.Backend(), 1)
	b.must(err)
	ended := make(chan error, 1)
	go func() { ended <- d.Run(t.Context(), 0) }()
	t.Cleanup(func() { b.must(<-ended) })
	return b
}

func (b *tab) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	b.must(chromedp.Do(b.ctx, steps...))
}

func (b *tab) open(path string) {
	b.t.Helper()
	b.do(chromedp.Navigate(b.server.URL() + path))
}

// reopen loads the page again. After Back, chromedp cannot find the elements of a page that the browser had cached.
func (b *tab) reopen() {
	b.t.Helper()
	b.open(b.evaluate("location.pathname + location.search"))
}

// follow takes steps that lead to another page.
func (b *tab) follow(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, steps...)
	b.must(err)
}

func (b *tab) click(selector string) {
	b.t.Helper()
	b.follow(chromedp.Click(chromedp.CSS(selector)))
}

func (b *tab) evaluate(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	b.must(err)
	return value
}

// await waits for an expression to be true.
func (b *tab) await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		// It fails while the tab goes from one page to the next.
		value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		if value == "true" {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("never true (%v): %s\non %s:\n%s", err, expression, b.evaluate("location"), b.evaluate("document.body.innerText"))
		}
	}
}

func (b *tab) see(texts ...string) {
	b.t.Helper()
	b.seeIn("body", texts...)
}

// seeIn waits for each text in the first element that a selector picks. A text after "!" must be absent.
func (b *tab) seeIn(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		text, absent := strings.CutPrefix(text, "!")
		b.await(fmt.Sprintf("document.querySelector(%q)?.innerText.includes(%q) === %t", selector, text, !absent))
	}
}

func (b *tab) setTheme(theme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
	})
	b.must(err)
}

func (b *tab) disableScripts() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	b.must(err)
}
