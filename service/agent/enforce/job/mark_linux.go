package job

import "golang.org/x/sys/unix"

// Adopt marks this process, and with it all that it starts. It fails where an
// administrator has set a hard limit on file locks.
func (m Mark) Adopt(role Role) error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil {
		return err
	}
	limit.Cur = uint64(m)&^roleBits | uint64(role)
	return unix.Setrlimit(unix.RLIMIT_LOCKS, &limit)
}
