package convert

import (
	"runtime"
	"sync"
	"weak"

	"github.com/topoplace/topoplace/service/fleet"
)

var (
	// Most workloads differ only in labels or rules, and can share a shape. The key is the shape's.
	shapes interned[string, fleet.Shape]
	// namespacedWorkloads has the copies of compiled workloads that differ only in their namespace.
	namespacedWorkloads interned[namespacedWorkload, fleet.Workload]
)

type namespacedWorkload struct {
	original  *fleet.Workload
	namespace string
}

// interned has one value for each key, for as long as anything else refers to that value.
type interned[K comparable, V any] struct {
	mu    sync.Mutex
	byKey map[K]weak.Pointer[V]
}

// get returns the key's value, and calls create if it has none.
func (in *interned[K, V]) get(key K, create func() *V) *V {
	in.mu.Lock()
	defer in.mu.Unlock()
	value := in.byKey[key].Value()
	if value == nil {
		if in.byKey == nil {
			in.byKey = map[K]weak.Pointer[V]{}
		}
		value = create()
		in.byKey[key] = weak.Make(value)
		runtime.AddCleanup(value, in.forget, key)
	}
	return value
}

func (in *interned[K, V]) forget(key K) {
	in.mu.Lock()
	defer in.mu.Unlock()
	// Another value may have taken its place since it was collected.
	if in.byKey[key].Value() == nil {
		delete(in.byKey, key)
	}
}
