package access

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// These are the kernel's inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg; see sock_diag(7).
// Ports and addresses are in network order, and the other numbers in the machine's.
type (
	socketID struct {
		SourcePort, DestinationPort [2]byte
		Source, Destination         [16]byte
		Interface                   uint32
		Cookie                      [2]uint32
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              socketID
	}
	diagReply struct {
		Family, State, Timer, Retransmits          uint8
		ID                                         socketID
		Expires, ReadQueue, WriteQueue, UID, Inode uint32
	}
)

var errPeerGone = errors.New("the other end of the connection is closed, or is not on this machine")

// peerUID returns the user who made the socket at the other end of a connection within this machine.
func peerUID(conn *net.TCPConn) (int, error) {
	peer, own := conn.RemoteAddr().(*net.TCPAddr).AddrPort(), conn.LocalAddr().(*net.TCPAddr).AddrPort()
	request := newDiagRequest(peer, own)
	socket, err := askKernel(request)
	// A kernel without tcp_diag says ENOENT too, and a sandbox may refuse netlink.
	if err != nil {
		socket, err = findInSocketTables(peer, own)
	}
	switch {
	case errors.Is(err, unix.ENOENT):
		return 0, errPeerGone
	case err != nil:
		return 0, fmt.Errorf("reading the table of sockets: %w", err)
	// A socket that its owner has closed lingers without an inode, and shows uid 0 as if it were root's.
	case socket.Inode == 0:
		return 0, errPeerGone
	// Where the connection is gone, the kernel answers with any socket that listens on its port.
	case socket.ID.DestinationPort != request.ID.DestinationPort:
		return 0, errPeerGone
	// Once this end has been reset, another user's new connection can have the same addresses.
	case !stillConnected(conn):
		return 0, errPeerGone
	}
	return int(socket.UID), nil
}

func newDiagRequest(source, destination netip.AddrPort) diagRequest {
	const anyState, noCookie = ^uint32(0), ^uint32(0)
	r := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: anyState, ID: socketID{Cookie: [2]uint32{noCookie, noCookie}}}
	r.Header = unix.NlMsghdr{Len: uint32(binary.Size(r)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if source.Addr().Unmap().Is4() {
		r.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(r.ID.SourcePort[:], source.Port())
	binary.BigEndian.PutUint16(r.ID.DestinationPort[:], destination.Port())
	copy(r.ID.Source[:], source.Addr().Unmap().AsSlice())
	copy(r.ID.Destination[:], destination.Addr().Unmap().AsSlice())
	return r
}

func askKernel(request diagRequest) (reply diagReply, err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return reply, err
	}
	defer unix.Close(fd)
	encoded, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return reply, err
	}
	if err := unix.Sendto(fd, encoded, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return reply, err
	}
	// The kernel has answered by the time that Sendto returns.
	buffer := make([]byte, 1024)
	size, _, err := unix.Recvfrom(fd, buffer, unix.MSG_DONTWAIT)
	if err != nil {
		return reply, err
	}
	messages, err := syscall.ParseNetlinkMessage(buffer[:size])
	if err != nil || len(messages) == 0 {
		return reply, unix.EBADMSG
	}
	if answer := messages[0]; answer.Header.Type == unix.NLMSG_ERROR {
		return reply, unix.Errno(-int32(binary.NativeEndian.Uint32(answer.Data)))
	}
	_, err = binary.Decode(messages[0].Data, binary.NativeEndian, &reply)
	return reply, err
}

func stillConnected(conn *net.TCPConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	var errPeer error
	err = raw.Control(func(fd uintptr) { _, errPeer = unix.Getpeername(int(fd)) })
	return err == nil && errPeer == nil
}
