package client

import (
	"errors"
	"strings"
	"testing"
)

func TestParseServers(t *testing.T) {
	for given, want := range map[string]string{
		"":                     DefaultServer,
		"a.example":            "a.example:7410",
		":9":                   "127.0.0.1:9",
		"::1":                  "[::1]:7410",
		"[::1]":                "[::1]:7410",
		"https://a:1/, b:2":    "a:1 b:2",
		"http://[fd00::2]:443": "[fd00::2]:443",
		"a,":                   "refused",
		"a:0":                  "refused",
		"a:70000":              "refused",
		"a/v1":                 "refused",
		"grpc://a:1":           "refused",
	} {
		list, err := parseServers(given)
		got := strings.Join(list.addresses, " ")
		if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", given, got, want)
		}
	}
}

// Only the options are built: nothing is dialled.
func TestTokenLeavesTheMachineOnlyUnderTLS(t *testing.T) {
	for _, tc := range []struct {
		options Options
		refused bool
	}{
		{Options{Server: "localhost,[::1]:1,127.0.0.2"}, false},
		{Options{Server: "localhost,a.example"}, true},
		{Options{Server: "https://a.example"}, false},
		{Options{Server: "a.example", PlaintextToken: true}, false},
	} {
		tc.options.TokenFile = t.TempDir() + "/token"
		servers, err := parseServers(tc.options.Server)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := securityOptions(tc.options, servers); errors.Is(err, ErrPlaintextToken) != tc.refused {
			t.Errorf("%+v: got %v", tc.options, err)
		}
	}
}
