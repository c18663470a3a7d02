package access

import (
	"strings"
	"testing"
)

func TestOnlyItsOwnPassVouchesToAGuard(t *testing.T) {
	config := Config{AgentOf: func(string) (string, error) { return "node", nil }}
	issue := func() (*Guard, *Pass) {
		g, err := NewGuard(config)
		if err != nil {
			t.Fatal(err)
		}
		pass, err := g.IssuePass()
		if err != nil {
			t.Fatal(err)
		}
		return g, pass
	}
	guard, pass := issue()
	_, another := issue()
	for _, caller := range []*Principal{{Name: "zoë", Role: User, Namespaces: []string{"lab"}}, {Name: "agents", Role: Agent, Nodes: []string{"gpu-*"}}} {
		if got, err := guard.Authenticate(Credentials{Voucher: pass.Vouch(caller)}); err != nil || !got.Equal(caller) {
			t.Errorf("got %v and %v, want %v", got, err, caller)
		}
	}
	root := &Principal{Name: "root", Role: Admin}
	for _, tc := range []struct {
		name, voucher, want string
		guard               *Guard
	}{
		{"another leader's", another.Vouch(root), "not this server", guard},
		{"no secret", new(Pass).Vouch(root), "not this server", guard},
		{"no secret, to a single server", new(Pass).Vouch(root), "not this server", &Guard{config: config}},
		{"no caller", pass.Secret + ".", "names no caller", guard},
		{"an unchecked caller", pass.Vouch(Anonymous), "no authentication", guard},
	} {
		// A good token does not excuse it.
		if _, err := tc.guard.Authenticate(Credentials{Voucher: tc.voucher, Authorization: "Bearer any"}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.want)
		}
	}
}
