package access

import (
	"bytes"
	"log/slog"
	"os"
	"sync/atomic"
)

// readFunc returns a file's text.
type readFunc func(path string) ([]byte, error)

// reloading is a value built from files. It compares their content rather than
// their times, because Kubernetes swaps a Secret's files behind a link.
type reloading[T any] struct {
	what  string
	build func(readFunc) (*T, error)

	current atomic.Pointer[T]
	// seen is what the last build read, whether or not it succeeded.
	seen map[string][]byte
}

func newReloading[T any](what string, build func(readFunc) (*T, error)) (*reloading[T], error) {
	r := &reloading[T]{what: what, build: build}
	return r, r.load()
}

func (r *reloading[T]) load() error {
	r.seen = map[string][]byte{}
	value, err := r.build(func(path string) ([]byte, error) {
		raw, err := os.ReadFile(path)
		r.seen[path] = raw
		return raw, err
	})
	if err == nil {
		r.current.Store(value)
	}
	return err
}

func (r *reloading[T]) changed() bool {
	for path, before := range r.seen {
		// A file that cannot be read counts as empty, and load says why.
		if now, _ := os.ReadFile(path); !bytes.Equal(now, before) {
			return true
		}
	}
	return false
}

// refresh must not be called concurrently.
func (r *reloading[T]) refresh(log *slog.Logger) {
	if r == nil || !r.changed() {
		return
	}
	if err := r.load(); err != nil {
		log.Error("cannot reload; keeping what was loaded before", "what", r.what, "error", err)
		return
	}
	log.Info("reloaded", "what", r.what)
}
