// Package web is the dashboard: pages drawn on the server, with embedded assets.
//
// It only reads. Most pages show every namespace, so whoever mounts it applies access
// control, and lets limited callers reach only PerNamespacePatterns.
//
// Every view has a URL and is complete without JavaScript; a small script keeps it
// current by fetching that URL again.
package web

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"time"

	"github.com/a-h/templ"
	"golang.org/x/sync/semaphore"

	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/capacity"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/ledger"
)

// Config says what a Dashboard shows. Only Backend and API are required.
type Config struct {
	Backend Backend
	API     API
	// Analyzer may be shared with the API, so that neither repeats the other's work.
	Analyzer *capacity.Analyzer
	Version  string
	// GRPCAddr returns where the server listens, for the commands that pages suggest.
	GRPCAddr func() string
	// TrendFile keeps the trend across restarts. Without it the trend starts afresh.
	TrendFile string
	Logger    *slog.Logger
}

// Dashboard serves the pages. Call Run to record the trend.
type Dashboard struct {
	config Config
	mux    *http.ServeMux
	trend  trend
	// perNamespace has the patterns of the pages that keep to the reader's namespaces.
	perNamespace []string
	// planning lets the Try page work on one count or plan at a time, however many readers it has.
	planning    *semaphore.Weighted
	commonSlots *slowCounts[[]capacity.ShapeSlots]
	mapSlots    *slowCounts[slotsByNode]
	trySlots    *slowCounts[countAndPlan]
}

// New returns a dashboard to be mounted at the root of a server.
func New(config Config) *Dashboard {
	if config.Analyzer == nil {
		config.Analyzer = capacity.NewAnalyzer()
	}
	config.Logger = cmp.Or(config.Logger, slog.Default())
	d := &Dashboard{config: config, mux: http.NewServeMux(), planning: semaphore.NewWeighted(1)}
	d.commonSlots, d.mapSlots, d.trySlots = newSlowCounts[[]capacity.ShapeSlots](config.Logger), newSlowCounts[slotsByNode](config.Logger), newSlowCounts[countAndPlan](config.Logger)
	d.route("GET /assets/{name}", true, serveAsset)
	d.route("GET "+usageCSVPath, true, d.serveUsageCSV)
	d.handle("GET /{$}", overviewSection, d.overviewPage)
	d.handle("GET /map", mapSection, d.mapPage)
	d.handle("GET /nodes", nodesSection, d.nodesPage)
	d.handle("GET /nodes/{name}", nodesSection, d.nodePage)
	d.handle("GET /reservations", reservationsSection, d.reservationsPage)
	d.handle("GET /reservations/{namespace}/{name}", reservationsSection, d.reservationPage)
	d.handle("GET /line", lineSection, d.linePage)
	d.handle("GET /teams", teamsSection, d.teamsPage)
	d.handle("GET /maintenance", maintenanceSection, d.maintenancePage)
	d.handle("GET /try", trySection, d.tryPage)
	d.handle("POST /try", trySection, d.tryPage)
	d.handle("GET /", section{}, func(*http.Request, *ledger.Snapshot) (page, error) {
		return page{}, &ledger.Error{Reason: ledger.ReasonNotFound, Message: "there is no page at this address"}
	})
	return d
}

const contentSecurityPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "same-origin")
	d.mux.ServeHTTP(w, r)
}

// page is what a handler wants shown.
type page struct {
	title string
	body  templ.Component
	// status is zero for 200.
	status int
	// redirect, if set, is the address that names the view in full. Nothing else is then needed.
	redirect string
	// static is set on a page that cannot change, or that no URL gives again.
	static bool
	// freshness is that of the count that the page shows, if any.
	freshness freshness

	// The rest is filled in for the layout.
	section               section
	source, etag, version string
	revision              int64
	nodes                 int
}

type pageHandler func(*http.Request, *ledger.Snapshot) (page, error)

// laggingETag is that of a page whose count is behind. It matches no request.
const laggingETag = `W/"lagging"`

// clockTick is how often a page is drawn again without a new revision: ages, refusals and the trend move on.
const clockTick = 5 * time.Second

// refreshInterval returns how long an open page should wait before it asks again.
// At 200 times what it took to draw, twenty open pages use a tenth of a core. A
// small fleet's page waits less, since it is slow only when the server is briefly busy.
func refreshInterval(took time.Duration, nodes int) time.Duration {
	bySize := time.Duration(nodes) * 10 * time.Millisecond
	return max(2*time.Second, 4*took, min(200*took, bySize, time.Minute))
}

func (d *Dashboard) route(pattern string, perNamespace bool, handler http.HandlerFunc) {
	d.mux.HandleFunc(pattern, handler)
	if perNamespace {
		d.perNamespace = append(d.perNamespace, pattern)
	}
}

// PerNamespacePatterns returns the routes that show the caller in a request's context only its own namespaces.
func (d *Dashboard) PerNamespacePatterns() []string { return d.perNamespace }

func (d *Dashboard) handle(pattern string, in section, handler pageHandler) {
	// The overview sends a limited reader on, so that the server's plain address works for everyone.
	d.route(pattern, in.perNamespace || in == overviewSection, func(w http.ResponseWriter, r *http.Request) {
		began := time.Now()
		w.Header().Set("Cache-Control", "no-store")
		snap, err := d.config.Backend.Snapshot(r.Context())
		if err != nil {
			d.write(w, r, d.problemPage(r, err), began)
			return
		}
		etag := fmt.Sprintf(`W/"%s-%d-%d"`, snap.Epoch, snap.Revision, began.Truncate(clockTick).Unix())
		w.Header().Set("ETag", etag)
		if r.Header.Get("If-None-Match") == etag {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		p, err := handler(r, snap)
		if err != nil {
			p = d.problemPage(r, err)
		}
		if p.redirect != "" {
			http.Redirect(w, r, p.redirect, http.StatusSeeOther)
			return
		}
		if p.freshness.lagging {
			// The same revision will soon give a better page.
			etag = laggingETag
			w.Header().Set("ETag", etag)
		}
		p.section, p.etag, p.revision, p.nodes = in, etag, snap.Revision, len(snap.Nodes)
		d.write(w, r, p, began)
	})
}

func (d *Dashboard) write(w http.ResponseWriter, r *http.Request, p page, began time.Time) {
	p.version, p.source = d.config.Version, r.URL.RequestURI()
	var html bytes.Buffer
	if err := layout(p).Render(context.WithValue(r.Context(), serverKey{}, d.serverAddress(r)), &html); err != nil {
		http.Error(w, "the page could not be drawn: "+err.Error(), http.StatusInternalServerError)
		return
	}
	refresh := refreshInterval(time.Since(began), p.nodes)
	if p.freshness.pending() {
		refresh = time.Second
	}
	w.Header().Set("Topoplace-Refresh-Ms", strconv.FormatInt(refresh.Milliseconds(), 10))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.status, http.StatusOK))
	_, _ = html.WriteTo(w) // Only a reader who has left can make it fail.
}

// serverKey is the key under which a page's context has the serverAddress.
type serverKey struct{}

// serverAddress returns the gRPC address for the commands that a page suggests.
// A server that listens on every interface is named as the reader reached it.
func (d *Dashboard) serverAddress(r *http.Request) string {
	if d.config.GRPCAddr == nil {
		return ""
	}
	address, err := netip.ParseAddrPort(d.config.GRPCAddr())
	if err != nil || !address.Addr().IsUnspecified() {
		return d.config.GRPCAddr()
	}
	return net.JoinHostPort((&url.URL{Host: r.Host}).Hostname(), strconv.Itoa(int(address.Port())))
}

func (d *Dashboard) problemPage(r *http.Request, err error) page {
	p := page{title: "Something went wrong", status: http.StatusInternalServerError, static: true}
	_, invalid := errors.AsType[*fleet.FieldError](err)
	_, denied := errors.AsType[*access.DeniedError](err)
	switch reason := ledger.ReasonOf(err); {
	case denied:
		p.title, p.status = "That is not yours to see", http.StatusForbidden
	case invalid:
		p.title, p.status = "That address cannot be read", http.StatusBadRequest
	case reason == ledger.ReasonNotFound:
		p.title, p.status = "Not found", http.StatusNotFound
	case reason == ledger.ReasonCompacted:
		p.title, p.status = "That moment is outside the kept history", http.StatusGone
	case reason != "":
		p.title, p.status, p.static = "The server is not ready", http.StatusServiceUnavailable, false
	case r.Context().Err() == nil:
		d.config.Logger.Error("dashboard page failed", "path", r.URL.Path, "error", err)
	}
	p.body = problemView(p.title, err.Error())
	return p
}
