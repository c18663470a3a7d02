package convert

import (
	"runtime"
	"sync"
	"weak"

	"github.com/topoplace/topoplace/service/fleet"
)

// sharedShapes holds every shape that is in use, by key. Most workloads differ
// only in labels or rules, and can share one.
var sharedShapes = struct {
	sync.Mutex
	byKey map[string]weak.Pointer[fleet.Shape]
}{byKey: map[string]weak.Pointer[fleet.Shape]{}}

// shared returns the shape in use that equals s, which is s if there was none.
func shared(s *fleet.Shape) *fleet.Shape {
	sharedShapes.Lock()
	defer sharedShapes.Unlock()
	if first := sharedShapes.byKey[s.Key].Value(); first != nil {
		return first
	}
	sharedShapes.byKey[s.Key] = weak.Make(s)
	runtime.AddCleanup(s, forgetShape, s.Key)
	return s
}

func forgetShape(key string) {
	sharedShapes.Lock()
	defer sharedShapes.Unlock()
	// An equal shape may have taken its place since it was collected.
	if sharedShapes.byKey[key].Value() == nil {
		delete(sharedShapes.byKey, key)
	}
}
