package access

import (
	"net"
	"os"
	"strings"
	"testing"
)

// connect returns both ends of a new connection. It skips the test on a machine without that kind of address.
func connect(t *testing.T, listenOn, from, to string) (accepted, dialled *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.ParseIP(listenOn)})
	if err != nil {
		t.Skip(err)
	}
	defer listener.Close()
	dialled, err = net.DialTCP("tcp", &net.TCPAddr{IP: net.ParseIP(from)}, &net.TCPAddr{IP: net.ParseIP(to), Port: listener.Addr().(*net.TCPAddr).Port})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dialled.Close() })
	accepted, err = listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = accepted.Close() })
	return accepted, dialled
}

func TestKernelNamesTheOwnerOfTheOtherEnd(t *testing.T) {
	for _, tc := range []struct{ name, listenOn, from, to string }{
		{"IPv4", "127.0.0.1", "", "127.0.0.1"},
		{"IPv6", "::1", "", "::1"},
		{"two loopback addresses", "127.0.0.2", "127.0.0.3", "127.0.0.2"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			accepted, _ := connect(t, tc.listenOn, tc.from, tc.to)
			if uid, err := peerUID(accepted); err != nil || uid != os.Geteuid() {
				t.Errorf("got %d, %v; want %d", uid, err, os.Geteuid())
			}
		})
	}
}

func TestCallerWhoHasHungUpIsRefused(t *testing.T) {
	guard, err := NewGuard(Config{})
	if err != nil {
		t.Fatal(err)
	}
	for name, hangUp := range map[string]func(*testing.T, *net.TCPConn){
		"closed": func(_ *testing.T, c *net.TCPConn) { _ = c.Close() },
		"reset, with a listener now on its port": func(t *testing.T, c *net.TCPConn) {
			_ = c.SetLinger(0)
			_ = c.Close()
			listener, err := net.ListenTCP("tcp", c.LocalAddr().(*net.TCPAddr))
			if err != nil {
				t.Skip(err)
			}
			t.Cleanup(func() { _ = listener.Close() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			accepted, dialled := connect(t, "127.0.0.1", "", "127.0.0.1")
			hangUp(t, dialled)
			if caller, err := guard.Authenticate(Credentials{Connection: NewConnection(accepted)}); err == nil || !strings.Contains(err.Error(), "is closed") {
				t.Errorf("got %v, %v", caller, err)
			}
		})
	}
	if caller, err := guard.Authenticate(Credentials{}); err == nil {
		t.Errorf("without a connection: %v", caller)
	}
}

func TestRoleOfALocalUser(t *testing.T) {
	const server, nameless = 4_000_001, 4_000_002
	for _, tc := range []struct {
		name           string
		uid, serverUID int
		want           Role
	}{
		{"root", 0, server, Admin},
		{"the server's own user", server, server, Admin},
		{"another user", nameless, server, User},
		{"nobody, who may be anybody", overflowUID, overflowUID, User},
	} {
		got, err := localUser(tc.uid, tc.serverUID)
		if err != nil || got.Role != tc.want || tc.uid == nameless && got.Name != "uid:4000002" {
			t.Errorf("%s: got %v, %v; want %s", tc.name, got, err, tc.want)
		}
	}
}
