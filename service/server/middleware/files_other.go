//go:build !unix

package middleware

import "math"

func maxOpenFiles() int { return math.MaxInt32 }
