//go:build !linux

package job

import "errors"

// Adopt needs Linux.
func (Mark) Adopt(Role) error { return errors.ErrUnsupported }
