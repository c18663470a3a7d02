package access

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/user"
	"strconv"
	"sync/atomic"
)

// Connection is a caller's TCP connection. On a server without authentication, it says who the caller is.
type Connection struct {
	conn   net.Conn
	caller atomic.Pointer[Principal]
}

// NewConnection takes a connection that the server has accepted, without any TLS around it.
func NewConnection(conn net.Conn) *Connection { return &Connection{conn: conn} }

// identify asks the kernel who owns the other end, once for each connection. If it cannot tell, the caller is refused.
func (c *Connection) identify() (*Principal, error) {
	if c == nil {
		return nil, unauthenticated("the call has no connection to identify its caller by")
	}
	if known := c.caller.Load(); known != nil {
		return known, nil
	}
	caller, err := callerOn(c.conn)
	if err != nil {
		return nil, unauthenticated("the server has no authentication, and cannot tell which user of its machine is calling: %v", err)
	}
	c.caller.Store(caller)
	return caller, nil
}

// errNoSocketOwners means that this operating system has no way to ask.
var errNoSocketOwners = errors.New("the owner of a socket cannot be asked for")

func callerOn(conn net.Conn) (*Principal, error) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return nil, errors.New("the connection is not TCP")
	}
	// Both ends count, because a local program can reach a loopback port from any of the machine's addresses.
	if !tcp.LocalAddr().(*net.TCPAddr).IP.IsLoopback() && !tcp.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() {
		return Anonymous, nil // The operator has opened this address with --insecure.
	}
	uid, err := peerUID(tcp)
	if errors.Is(err, errNoSocketOwners) {
		return Anonymous, nil
	}
	if err != nil {
		return nil, err
	}
	return localUser(uid, os.Geteuid())
}

// overflowUID is "nobody". Inside a user namespace, the kernel also gives it for every user that the namespace does not map.
const overflowUID = 65534

func localUser(uid, serverUID int) (*Principal, error) {
	if uid == 0 || uid == serverUID && uid != overflowUID {
		return Anonymous, nil
	}
	caller := &Principal{Role: User, Local: true}
	account, err := user.LookupId(strconv.Itoa(uid))
	// A small container may have no /etc/passwd at all.
	if _, unknown := errors.AsType[user.UnknownUserIdError](err); err != nil && !unknown && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	caller.Name = cmp.Or(account, &user.User{}).Username
	if caller.Check() != nil {
		// The user has no login name, or one that the server keeps for itself. No login name contains a colon.
		caller.Name = fmt.Sprintf("uid:%d", uid)
	}
	return caller, nil
}
