//go:build !linux

package access

import "net"

func peerUID(*net.TCPConn) (int, error) { return 0, errNoSocketOwners }
