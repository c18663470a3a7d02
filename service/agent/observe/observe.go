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
	"net"
	"os"
	"path/filepath"
	"reflect"
	"sync"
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
	// pollInterval is how often the checkpoints are looked at. It also keeps reads under the
	// kubelet's limit of 100 calls a second.
	pollInterval = 50 * time.Millisecond
	// maxReadInterval bounds how late a pod's end is seen, since that changes no checkpoint.
	maxReadInterval = time.Second
)

// State is what a kubelet has to give and has given. Every list is sorted, so
// an unchanged node gives an equal State.
type State struct {
	// Pods are the active pods, and before 1.34 the finished ones too. An entry with a UID and no name is a
	// checkpoint's that matches none of them: either its pod is gone, or only
	// the pod's init containers hold anything. The server can tell which.
	Pods         []*pb.ObservedPod
	MemoryGroups []*pb.MemoryGroup
	// Devices are those that plugins advertise. One that was advertised earlier,
	// and is now missing, is marked unhealthy.
	Devices []fleet.Device
	// Connection grows whenever the kubelet is dialled again, as after its restart.
	Connection int

	evidence *evidence
}

// Kubelet reads one kubelet.
type Kubelet struct {
	dir    string
	conn   *grpc.ClientConn
	lister podresources.PodResourcesListerClient

	mu          sync.Mutex
	connections int
	commandLine []string
	// devices are those of the last State.
	devices []fleet.Device
}

// New prepares to read the kubelet whose root directory is dir. The kubelet
// need not be running yet, and may restart at any time.
func New(dir string) (*Kubelet, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = pollInterval, maxReadInterval
	k := &Kubelet{dir: dir}
	conn, err := grpc.NewClient("passthrough:///kubelet", grpc.WithContextDialer(k.dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: readTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReplyBytes)))
	if err != nil {
		return nil, fmt.Errorf("kubelet directory %s: %w", dir, err)
	}
	k.conn, k.lister = conn, podresources.NewPodResourcesListerClient(conn)
	return k, nil
}

func (k *Kubelet) dial(ctx context.Context, _ string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", filepath.Join(k.dir, socketFile))
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.connections++
	k.commandLine = peerCommandLine(conn.(*net.UnixConn))
	return conn, nil
}

// Args returns the arguments of the kubelet that was last dialled. It returns nil
// if that process cannot be seen, or is a larger program, such as k3s, with a kubelet inside.
func (k *Kubelet) Args() []string {
	k.mu.Lock()
	defer k.mu.Unlock()
	if len(k.commandLine) == 0 || filepath.Base(k.commandLine[0]) != "kubelet" {
		return nil
	}
	return k.commandLine[1:]
}

// Close ends the connection to the kubelet.
func (k *Kubelet) Close() error { return k.conn.Close() }

var errPodsChanged = errors.New("the kubelet's pods changed during the read")

// Read returns the kubelet's state at one moment.
func (k *Kubelet) Read(ctx context.Context) (*State, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	for {
		state, err := k.readOnce(ctx)
		if !errors.Is(err, errPodsChanged) && status.Code(err) != codes.ResourceExhausted {
			return state, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(pollInterval):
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
		return nil, errPodsChanged
	}
	allocatable, err := k.lister.GetAllocatableResources(ctx, &podresources.AllocatableResourcesRequest{})
	if err != nil {
		return nil, k.callError(err)
	}
	pods, unclaimed := join(after, saved.pods)
	saved.evidence.allocatableCPUs = cpuSet(allocatable.CpuIds)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.devices = withUnhealthy(advertised(allocatable.Devices), k.devices, saved.registered)
	return &State{
		Pods: pods, MemoryGroups: saved.memory.groupsWithout(unclaimed), Devices: k.devices, Connection: k.connections, evidence: &saved.evidence,
	}, nil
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
		ticker := time.NewTicker(pollInterval)
		defer ticker.Stop()
		var seen [len(checkpointFiles)]int64
		var signalled time.Time
		for {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if written := k.writeTimes(); written != seen || time.Since(signalled) >= maxReadInterval-pollInterval {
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
