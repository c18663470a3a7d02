//go:build !linux

package job

import "errors"

// Adopt needs Linux.
func (Mark) Adopt() error { return errors.ErrUnsupported }
