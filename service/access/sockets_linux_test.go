package access

import (
	"net"
	"os"
	"testing"
)

func TestSocketTablesNameTheOwnerOfAnOpenSocketOnly(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	caller, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	from, to := caller.LocalAddr().(*net.TCPAddr).AddrPort(), caller.RemoteAddr().(*net.TCPAddr).AddrPort()
	if socket, err := findInSocketTables(from, to); err != nil || int(socket.UID) != os.Geteuid() {
		t.Errorf("got the uid %d, %v; want %d", socket.UID, err, os.Geteuid())
	}
	if err := caller.Close(); err != nil {
		t.Fatal(err)
	}
	if socket, err := findInSocketTables(from, to); err == nil {
		t.Errorf("a closed socket is taken to be uid %d's", socket.UID)
	}
}
