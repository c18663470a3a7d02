// Package observe reads what a kubelet has handed out.
//
// The PodResources API names the active pods, but leaves out their UIDs, what
// their init containers still hold, and the Memory Manager's groups. The
// managers' checkpoints have those, but no names, and they keep the entries of
// pods that are gone until the next admission. A State joins the two: it is the
// node as the kubelet will see it when it admits the next pod.
//
// The package only reads, and needs no access to the API server.
package observe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/fleet"
)

// DefaultDir is where a kubelet keeps its state unless told otherwise.
const DefaultDir = "/var/lib/kubelet"

const (
	socketFile = "pod-resources/kubelet.sock"
	// maxReplyBytes leaves room for hundreds of pods with hundreds of devices.
	maxReplyBytes = 16 << 20
	readTimeout   = 10 * time.Second
	// glance is also the pause between reads, which keeps them under the
	// kubelet's limit of 100 calls a second.
	glance = 50 * time.Millisecond
	// lookAnyway finds pods that ended, which changes no checkpoint.
	lookAnyway = time.Second
)

// State is what a kubelet has to give and has given. Every list is sorted, so
// an unchanged node gives an equal State.
type State struct {
	// Pods are the active pods. An entry with a UID and no name is a
	// checkpoint's that matches none of them: either its pod is gone, or only
	// the pod's init containers hold anything. The server can tell which.
	Pods         []*pb.ObservedPod
	MemoryGroups []*pb.MemoryGroup
	// Devices are the healthy ones that plugins advertise.
	Devices []fleet.Device
}

// Kubelet reads one kubelet.
type Kubelet struct {
	dir    string
	conn   *grpc.ClientConn
	lister podresources.PodResourcesListerClient
}

// New prepares to read the kubelet whose root directory is dir. The kubelet
// need not be running yet, and may restart at any time.
func New(dir string) (*Kubelet, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = glance, lookAnyway
	conn, err := grpc.NewClient("unix://"+filepath.Join(dir, socketFile),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: readTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)))
	if err != nil {
		return nil, fmt.Errorf("kubelet directory %s: %w", dir, err)
	}
	return &Kubelet{dir: dir, conn: conn, lister: podresources.NewPodResourcesListerClient(conn)}, nil
}

// Close ends the connection to the kubelet.
func (k *Kubelet) Close() error { return k.conn.Close() }

var errMoved = errors.New("the kubelet's pods changed during the read")

// Read returns the kubelet's state at one moment.
func (k *Kubelet) Read(ctx context.Context) (*State, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for {
		state, err := k.readOnce(ctx)
		if !errors.Is(err, errMoved) && status.Code(err) != codes.ResourceExhausted {
			return state, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(glance):
		}
	}
}

// readOnce lists the pods on both sides of reading the checkpoints, because a
// pod admitted in between would look like one that is gone.
func (k *Kubelet) readOnce(ctx context.Context) (*State, error) {
	before, err := k.list(ctx)
	if err != nil {
		return nil, err
	}
	saved, err := readCheckpoints(k.dir)
	if err != nil {
		return nil, err
	}
	after, err := k.list(ctx)
	if err != nil {
		return nil, err
	}
	if !reflect.DeepEqual(before, after) {
		return nil, errMoved
	}
	allocatable, err := k.lister.GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
	if err != nil {
		return nil, k.callError(err)
	}
	pods, unclaimed := join(after, saved.pods)
	return &State{Pods: pods, MemoryGroups: saved.memory.groupsWithout(unclaimed), Devices: advertised(allocatable.Devices)}, nil
}

func (k *Kubelet) list(ctx context.Context) ([]listedPod, error) {
	reply, err := k.lister.List(ctx, &podresources.ListPodResourcesRequest{})
	if err != nil {
		return nil, k.callError(err)
	}
	return listedPods(reply.PodResources), nil
}

func (k *Kubelet) callError(err error) error {
	return fmt.Errorf("asking the kubelet at %s: %w", filepath.Join(k.dir, socketFile), err)
}

// Changes signals when a Read may give something new: shortly after each
// admission, and at least once a second. It stops when ctx ends.
func (k *Kubelet) Changes(ctx context.Context) <-chan struct{} {
	changes := make(chan struct{}, 1)
	go func() {
		ticker := time.NewTicker(glance)
		defer ticker.Stop()
		var seen [len(checkpointFiles)]int64
		var signalled time.Time
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if written := k.writeTimes(); written != seen || time.Since(signalled) >= lookAnyway-glance {
				seen, signalled = written, time.Now()
				select {
				case changes <- struct{}{}:
				default:
				}
			}
		}
	}()
	return changes
}

func (k *Kubelet) writeTimes() (times [len(checkpointFiles)]int64) {
	for i, name := range checkpointFiles {
		if info, err := os.Stat(filepath.Join(k.dir, name)); err == nil {
			times[i] = info.ModTime().UnixNano()
		}
	}
	return times
}
