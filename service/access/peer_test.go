package access

import (
	"strings"
	"testing"
)

func TestGuardTakesForwardedIdentitiesOnlyWithItsOwnSecret(t *testing.T) {
	config := Config{AgentOf: func(string) (string, error) { return "node", nil }}
	issue := func() (*Guard, *PeerSecret) {
		g, err := NewGuard(config)
		if err != nil {
			t.Fatal(err)
		}
		secret, err := g.NewPeerSecret()
		if err != nil {
			t.Fatal(err)
		}
		return g, secret
	}
	guard, secret := issue()
	_, another := issue()
	for _, caller := range []*Principal{{Name: "zoë", Role: User, Namespaces: []string{"lab"}}, {Name: "agents", Role: Agent, Nodes: []string{"gpu-*"}}} {
		if got, err := guard.Authenticate(Credentials{ForwardedIdentity: secret.ForwardIdentity(caller)}); err != nil || !got.Equal(caller) {
			t.Errorf("got %v and %v, want %v", got, err, caller)
		}
	}
	root := &Principal{Name: "root", Role: Admin}
	for _, tc := range []struct {
		name, identity, want string
		guard                *Guard
	}{
		{"another leader's", another.ForwardIdentity(root), "not this server", guard},
		{"no secret", new(PeerSecret).ForwardIdentity(root), "not this server", guard},
		{"no secret, to a single server", new(PeerSecret).ForwardIdentity(root), "not this server", &Guard{config: config}},
		{"no caller", secret.Secret + ".", "names no caller", guard},
		{"a user of the other machine", secret.ForwardIdentity(&Principal{Name: "zoë", Role: User, Local: true}), "no authentication", guard},
		{"an unchecked caller", secret.ForwardIdentity(Anonymous), "no authentication", guard},
	} {
		// A good token does not excuse it.
		if _, err := tc.guard.Authenticate(Credentials{ForwardedIdentity: tc.identity, Authorization: "Bearer any"}); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: got %v, want %q", tc.name, err, tc.want)
		}
	}
}
