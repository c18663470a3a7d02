package client

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

const defaultPort = "7410"

// serverList is Options.Server taken apart.
type serverList struct {
	// addresses are HOST:PORT. There is at least one.
	addresses []string
	// http and https say whether any address had that scheme.
	http, https bool
}

func parseServers(text string) (serverList, error) {
	var list serverList
	for given := range strings.SplitSeq(cmp.Or(strings.TrimSpace(text), DefaultServer), ",") {
		rest, https := strings.CutPrefix(strings.TrimSpace(given), "https://")
		rest, http := strings.CutPrefix(rest, "http://")
		address, ok := withPort(strings.TrimSuffix(rest, "/"))
		if !ok {
			return serverList{}, fmt.Errorf("server address %q is not HOST or HOST:PORT", given)
		}
		list = serverList{append(list.addresses, address), list.http || http, list.https || https}
	}
	return list, nil
}

func withPort(address string) (string, bool) {
	if ip, err := netip.ParseAddr(strings.Trim(address, "[]")); err == nil {
		return net.JoinHostPort(ip.String(), defaultPort), true
	}
	if address == "" || strings.ContainsAny(address, "/ \t?#@") {
		return "", false
	}
	if !strings.Contains(address, ":") {
		return net.JoinHostPort(address, defaultPort), true
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return "", false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return net.JoinHostPort(cmp.Or(host, "127.0.0.1"), port), err == nil && number != 0
}

func (l serverList) loopback() bool {
	for _, address := range l.addresses {
		host, _, _ := net.SplitHostPort(address)
		if ip, _ := netip.ParseAddr(host); host != "localhost" && !ip.IsLoopback() {
			return false
		}
	}
	return true
}
