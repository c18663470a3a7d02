package convert

import (
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

const cacheBytes = 16 << 20

// recent holds the workloads that were compiled last. A fleet is asked for the same few again and
// again, so this saves compiling them, and lets the reservations of one workload share its memory.
var recent = newWorkloadCache()

type workloadKey struct {
	encoded string
	// namespace is empty in the entry that serves all namespaces. Only a workload whose rules name its own namespace needs further ones.
	namespace string
	// checked marks a request that passed the checks. A stored workload is never checked, so it must not answer for one.
	checked bool
}

type compiled struct {
	workload   *fleet.Workload
	normalized *pb.Workload
}

// workloadCache is bounded by bytes, because one workload can be a thousand times as large as another.
type workloadCache struct {
	*lru.Cache[workloadKey, compiled]
	bytes atomic.Int64
}

const entryBytes = 1024

// cost is about what an entry takes in memory.
func cost(key workloadKey, c compiled) int64 {
	return int64(entryBytes + 16*max(len(key.encoded), len(c.workload.Encoded)))
}

func newWorkloadCache() *workloadCache {
	c := &workloadCache{}
	// It fails only for a size that is not positive.
	c.Cache, _ = lru.NewWithEvict(cacheBytes/entryBytes, func(key workloadKey, entry compiled) { c.bytes.Add(-cost(key, entry)) })
	return c
}

// keep returns the key's entry, which is the given one unless another came first.
func (c *workloadCache) keep(key workloadKey, entry compiled) compiled {
	if first, found, _ := c.PeekOrAdd(key, entry); found {
		return first
	}
	c.bytes.Add(cost(key, entry))
	for c.bytes.Load() > cacheBytes && c.Len() > 0 {
		c.RemoveOldest()
	}
	return entry
}
