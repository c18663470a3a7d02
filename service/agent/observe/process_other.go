//go:build !linux

package observe

import "net"

func peerCommandLine(*net.UnixConn) []string { return nil }
