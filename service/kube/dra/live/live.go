// Package live follows a cluster's ResourceSlices, DeviceClasses and claims, and
// writes the allocations that topoplace has chosen.
//
// kube-scheduler honours an allocation that is written before it sees the pod, and checks
// nothing about it. So this package checks the devices against the cluster's other claims when it
// writes the allocation, and again before the pod may be bound.
package live

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/keymutex"

	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/dra"
	"github.com/topoplace/topoplace/service/ledger"
)

const (
	apiPath        = "/apis/resource.k8s.io/v1"
	claimsResource = "resourceclaims"
	// Slices are indexed by node, where those that several nodes reach have the empty one.
	// Slices and allocated claims are both indexed by pool.
	byNode, byPool = "node", "pool"
	// byUnbound indexes the claims that topoplace has allocated for a pod which is not yet bound, by node.
	byUnbound = "unbound"
	// takeBackPeriod is how soon an allocation is taken back once its place has been given up.
	takeBackPeriod  = time.Second
	allocatingLocks = 64
	callTimeout     = 10 * time.Second
)

// Options say how the rest of the cluster is known, and whom to tell of changes.
type Options struct {
	// Pod returns nil for a pod that does not exist.
	Pod func(fleet.Key) *corev1.Pod
	// NodeChanged is told of a node for which SyncNode is due.
	NodeChanged func(name string)
	// ReadOnly keeps allocations from being taken back.
	ReadOnly bool
	Caller   ledger.Caller
	Logger   *slog.Logger
}

// Devices is a cluster's DRA objects. It is safe for concurrent use.
type Devices struct {
	Options
	ledger                             *ledger.Ledger
	client                             rest.Interface
	slices, classes, claims, templates cache.SharedIndexInformer
	mu                                 sync.Mutex
	written                            map[fleet.Key]*resourceapi.ResourceClaim
	// One of these is set once Start has returned: the informers are filled, or the cluster has no DRA to follow.
	followed, absent atomic.Bool
	// allocating is held, by node, from checking that devices are free until they are written.
	allocating keymutex.KeyMutex
}

// resourceGroup turns a client of the core API group to that of DRA.
type resourceGroup struct{ rest.Interface }

func (g resourceGroup) Get() *rest.Request { return g.Interface.Get().AbsPath(apiPath) }

// New returns Devices that follow nothing until they are started. The client's scheme must have DRA's types.
func New(l *ledger.Ledger, client rest.Interface, options Options) (*Devices, error) {
	d := &Devices{Options: options, ledger: l, client: client, allocating: keymutex.NewHashed(allocatingLocks), written: map[fleet.Key]*resourceapi.ResourceClaim{}}
	var errs [4]error
	d.slices, errs[0] = follow(d, "resourceslices", &resourceapi.ResourceSlice{}, d.sliceChanged, cache.Indexers{
		byNode: index(func(s *resourceapi.ResourceSlice) []string { return []string{dra.NodeOf(s)} }),
		byPool: index(func(s *resourceapi.ResourceSlice) []string { return []string{dra.PoolKey(s)} }),
	})
	d.classes, errs[1] = follow(d, "deviceclasses", &resourceapi.DeviceClass{}, d.classChanged, cache.Indexers{})
	d.claims, errs[2] = follow(d, claimsResource, &resourceapi.ResourceClaim{}, d.claimChanged, cache.Indexers{
		byPool: index(poolsOf),
		byUnbound: index(func(c *resourceapi.ResourceClaim) []string {
			if isOursAndUnbound(c) {
				return []string{c.Annotations[allocatedAnnotation]}
			}
			return nil
		}),
	})
	d.templates, errs[3] = follow(d, "resourceclaimtemplates", &resourceapi.ResourceClaimTemplate{}, func(*resourceapi.ResourceClaimTemplate) {}, cache.Indexers{})
	return d, errors.Join(errs[:]...)
}

func index[T any](values func(T) []string) cache.IndexFunc {
	return func(object any) ([]string, error) { return values(object.(T)), nil }
}

// follow calls changed with each version of an object that comes or goes.
func follow[T runtime.Object](d *Devices, resource string, example T, changed func(T), indexers cache.Indexers) (cache.SharedIndexInformer, error) {
	informer := cache.NewSharedIndexInformer(cache.NewListWatchFromClient(resourceGroup{d.client}, resource, metav1.NamespaceAll, fields.Everything()), example, 0, indexers)
	handle := func(object any) {
		if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
			object = missed.Obj
		}
		// The first lists need no events, since every node and pod is looked at after them.
		if typed, ok := object.(T); ok && d.followed.Load() {
			changed(typed)
		}
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: handle, DeleteFunc: handle, UpdateFunc: func(before, after any) {
		handle(before)
		handle(after)
	}})
	return informer, errors.Join(err, informer.SetTransform(func(object any) (any, error) {
		if meta, ok := object.(metav1.Object); ok {
			meta.SetManagedFields(nil)
		}
		return object, nil
	}), informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		d.Logger.Warn("cannot follow the cluster", "resource", resource, "error", err)
	}))
}

// Start returns once the cluster's objects are known, or that it has none to show. It follows them in group until ctx ends.
func (d *Devices) Start(ctx context.Context, group *wait.Group) {
	var unavailable error
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) { // Only the end of ctx is an error.
		for _, resource := range []string{"resourceslices", "deviceclasses", claimsResource, "resourceclaimtemplates"} {
			unavailable = resourceGroup{d.client}.Get().Resource(resource).Param("limit", "1").Do(ctx).Error()
			if apierrors.IsNotFound(unavailable) || apierrors.IsForbidden(unavailable) {
				return true, nil
			}
			if unavailable != nil {
				d.Logger.Warn("cannot follow the cluster", "resource", resource, "error", unavailable)
				return false, nil //nolint:nilerr // An error would end the polling.
			}
		}
		return true, nil
	})
	if unavailable != nil {
		d.absent.Store(true)
		if apierrors.IsForbidden(unavailable) {
			d.Logger.Warn("claims are left to kube-scheduler, since DRA's objects may not be read", "error", unavailable)
		}
		return
	}
	var synced []cache.InformerSynced
	for _, informer := range []cache.SharedIndexInformer{d.slices, d.classes, d.claims, d.templates} {
		group.StartWithContext(ctx, informer.RunWithContext)
		synced = append(synced, informer.HasSynced)
	}
	d.followed.Store(cache.WaitForCacheSync(ctx.Done(), synced...))
	if d.ReadOnly {
		return
	}
	// A place can be given up in many ways, and nothing in the cluster changes when it is.
	group.Start(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			for _, node := range d.claims.GetIndexer().ListIndexFuncValues(byUnbound) {
				d.NodeChanged(node)
			}
		}, takeBackPeriod)
	})
}

func lookUp[T any](in cache.SharedIndexInformer, name, value string) (found []T) {
	objects, _ := in.GetIndexer().ByIndex(name, value) // Only an unknown index fails.
	for _, object := range objects {
		found = append(found, object.(T))
	}
	return found
}

func get[T any](in cache.SharedIndexInformer, namespace, name string) *T {
	object, _, _ := in.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // A map lookup cannot fail.
	typed, _ := object.(*T)
	return typed
}

func (d *Devices) class(name string) *resourceapi.DeviceClass {
	return get[resourceapi.DeviceClass](d.classes, "", name)
}

func (d *Devices) slicesBy(index, value string) []*resourceapi.ResourceSlice {
	return lookUp[*resourceapi.ResourceSlice](d.slices, index, value)
}

func poolsOf(claim *resourceapi.ResourceClaim) (pools []string) {
	for _, result := range cmp.Or(claim.Status.Allocation, &resourceapi.AllocationResult{}).Devices.Results {
		pools = append(pools, result.Driver+"/"+result.Pool)
	}
	slices.Sort(pools)
	return slices.Compact(pools)
}

// poolChanged tells of every node of a pool, since one slice can make the others outdated or complete.
func (d *Devices) poolChanged(pool string) {
	for _, slice := range d.slicesBy(byPool, pool) {
		if node := dra.NodeOf(slice); node != "" {
			d.NodeChanged(node)
		}
	}
}

func (d *Devices) sliceChanged(slice *resourceapi.ResourceSlice) {
	if node := dra.NodeOf(slice); node != "" {
		d.NodeChanged(node)
	}
	d.poolChanged(dra.PoolKey(slice))
}

func (d *Devices) classChanged(*resourceapi.DeviceClass) {
	for _, node := range d.slices.GetIndexer().ListIndexFuncValues(byNode) {
		if node != "" {
			d.NodeChanged(node)
		}
	}
}

func (d *Devices) claimChanged(claim *resourceapi.ResourceClaim) {
	for _, pool := range poolsOf(claim) {
		d.poolChanged(pool)
	}
}
