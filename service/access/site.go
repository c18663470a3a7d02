package access

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
)

// knownHosts lists the names that are surely this server's.
func knownHosts(allowed []string) map[string]bool {
	hosts := map[string]bool{"localhost": true}
	if own, err := os.Hostname(); err == nil {
		hosts[hostName(own)] = true
	}
	for _, host := range allowed {
		hosts[hostName(host)] = true
	}
	return hosts
}

func hostName(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}

// CheckSite returns a *DeniedError for a request that a page on another site
// may have made a browser send. With links set, such a page may still lead
// the user here, which shows it nothing.
func (g *Guard) CheckSite(r *http.Request, links bool) error {
	if name := hostName(r.Host); !g.isOwnHost(name) {
		return &DeniedError{fmt.Sprintf("this server does not answer to the name %.100q; add it to --allowed-hosts", name)}
	}
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	if site == "same-origin" {
		return nil
	}
	if origin != "" {
		if from, err := url.Parse(origin); err != nil || !strings.EqualFold(from.Host, r.Host) {
			return &DeniedError{fmt.Sprintf("requests from pages at %.100q are refused", origin)}
		}
	}
	followsLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Mode") == "navigate" && r.Header.Get("Sec-Fetch-Dest") == "document"
	if site == "" || site == "none" || links && followsLink {
		return nil
	}
	return &DeniedError{"requests from pages on other sites are refused"}
}

// isOwnHost stops DNS rebinding, where another site points its own name at
// this address and so becomes the same origin. An IP address cannot be rebound.
func (g *Guard) isOwnHost(name string) bool {
	if _, err := netip.ParseAddr(name); err == nil || g.hosts[name] || g.hosts["*"] {
		return true
	}
	certificate := g.Certificate()
	return certificate != nil && certificate.VerifyHostname(name) == nil
}
