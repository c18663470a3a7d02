package memory_test

import (
	"testing"

	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/memory"
	"github.com/topoplace/topoplace/store/storetest"
)

func TestStore(t *testing.T) {
	storetest.Run(t, func(*testing.T) func() (store.Store, error) {
		s := memory.New()
		return func() (store.Store, error) { return s, nil }
	})
}
