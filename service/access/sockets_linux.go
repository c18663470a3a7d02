package access

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// findInSocketTables answers as askKernel does, from /proc/net/tcp and tcp6. That
// reads every socket, but also works where the module tcp_diag cannot be loaded.
func findInSocketTables(source, destination netip.AddrPort) (found diagReply, err error) {
	const localColumn, remoteColumn, uidColumn, inodeColumn = 1, 2, 7, 9
	for _, table := range []string{"tcp", "tcp6"} {
		local, remote := tableAddress(source, table == "tcp6"), tableAddress(destination, table == "tcp6")
		text, _ := os.ReadFile("/proc/net/" + table) // Without IPv6 there is no tcp6.
		for line := range strings.Lines(string(text)) {
			row := strings.Fields(line)
			if len(row) <= inodeColumn || row[localColumn] != local || row[remoteColumn] != remote || row[inodeColumn] == "0" {
				continue
			}
			uid, err := strconv.ParseUint(row[uidColumn], 10, 32)
			found.UID, found.Inode = uint32(uid), 1
			binary.BigEndian.PutUint16(found.ID.DestinationPort[:], destination.Port())
			return found, err
		}
	}
	return found, unix.ENOENT
}

// tableAddress spells an address as those tables do: in hexadecimal words of the machine's byte order.
func tableAddress(address netip.AddrPort, asIPv6 bool) string {
	bytes := address.Addr().Unmap().AsSlice()
	if asIPv6 {
		bytes = new(address.Addr().As16())[:]
	}
	var text strings.Builder
	for word := range slices.Chunk(bytes, 4) {
		fmt.Fprintf(&text, "%08X", binary.NativeEndian.Uint32(word))
	}
	return fmt.Sprintf("%s:%04X", text.String(), address.Port())
}
