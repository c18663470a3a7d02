//go:build e2e

package rig

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const podUIDLabel = "io.kubernetes.pod.uid"

var errNotFound = status.Error(codes.NotFound, "not found")

// containerRuntime only keeps records. A container whose command is "true"
// exits as soon as it starts, and any other runs until it is stopped.
type containerRuntime struct {
	cri.UnimplementedRuntimeServiceServer

	mu         sync.Mutex
	lastID     int
	sandboxes  map[string]*sandbox
	containers map[string]*container
}

type sandbox struct {
	config  *cri.PodSandboxConfig
	state   cri.PodSandboxState
	created int64
}

type container struct {
	sandbox string
	config  *cri.ContainerConfig
	state   cri.ContainerState
	created int64
}

func newContainerRuntime() *containerRuntime {
	return &containerRuntime{sandboxes: map[string]*sandbox{}, containers: map[string]*container{}}
}

func (r *containerRuntime) lock() (unlock func()) {
	r.mu.Lock()
	return r.mu.Unlock
}

func (r *containerRuntime) newID() string {
	r.lastID++
	return fmt.Sprintf("%064x", r.lastID)
}

func (r *containerRuntime) finish(podUID string) {
	defer r.lock()()
	for _, c := range r.containers {
		if c.config.Labels[podUIDLabel] == podUID {
			c.state = cri.ContainerState_CONTAINER_EXITED
		}
	}
}

func selected(wantID, id string, selector, labels map[string]string) bool {
	for key, value := range selector {
		if labels[key] != value {
			return false
		}
	}
	return wantID == "" || wantID == id
}

func (r *containerRuntime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{Version: "0.1.0", RuntimeName: "rig", RuntimeVersion: "0.1.0", RuntimeApiVersion: "v1"}, nil
}

func (r *containerRuntime) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	return &cri.StatusResponse{Status: &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{
		{Type: cri.RuntimeReady, Status: true}, {Type: cri.NetworkReady, Status: true},
	}}}, nil
}

func (r *containerRuntime) RuntimeConfig(context.Context, *cri.RuntimeConfigRequest) (*cri.RuntimeConfigResponse, error) {
	return &cri.RuntimeConfigResponse{Linux: &cri.LinuxRuntimeConfiguration{CgroupDriver: cri.CgroupDriver_CGROUPFS}}, nil
}

func (r *containerRuntime) RunPodSandbox(_ context.Context, req *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	defer r.lock()()
	id := r.newID()
	r.sandboxes[id] = &sandbox{req.Config, cri.PodSandboxState_SANDBOX_READY, time.Now().UnixNano()}
	return &cri.RunPodSandboxResponse{PodSandboxId: id}, nil
}

func (r *containerRuntime) StopPodSandbox(_ context.Context, req *cri.StopPodSandboxRequest) (*cri.StopPodSandboxResponse, error) {
	defer r.lock()()
	if s := r.sandboxes[req.PodSandboxId]; s != nil {
		s.state = cri.PodSandboxState_SANDBOX_NOTREADY
	}
	return &cri.StopPodSandboxResponse{}, nil
}

func (r *containerRuntime) RemovePodSandbox(_ context.Context, req *cri.RemovePodSandboxRequest) (*cri.RemovePodSandboxResponse, error) {
	defer r.lock()()
	delete(r.sandboxes, req.PodSandboxId)
	return &cri.RemovePodSandboxResponse{}, nil
}

func (r *containerRuntime) PodSandboxStatus(_ context.Context, req *cri.PodSandboxStatusRequest) (*cri.PodSandboxStatusResponse, error) {
	defer r.lock()()
	s := r.sandboxes[req.PodSandboxId]
	if s == nil {
		return nil, errNotFound
	}
	return &cri.PodSandboxStatusResponse{Status: &cri.PodSandboxStatus{
		Id: req.PodSandboxId, Metadata: s.config.Metadata, State: s.state, CreatedAt: s.created,
		Labels: s.config.Labels, Annotations: s.config.Annotations, Network: &cri.PodSandboxNetworkStatus{Ip: hostIP},
		Linux: &cri.LinuxPodSandboxStatus{Namespaces: &cri.Namespace{Options: s.config.GetLinux().GetSecurityContext().GetNamespaceOptions()}},
	}}, nil
}

func (r *containerRuntime) ListPodSandbox(_ context.Context, req *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	defer r.lock()()
	f, reply := req.GetFilter(), &cri.ListPodSandboxResponse{}
	for id, s := range r.sandboxes {
		if selected(f.GetId(), id, f.GetLabelSelector(), s.config.Labels) && (f.GetState() == nil || f.State.State == s.state) {
			reply.Items = append(reply.Items, &cri.PodSandbox{
				Id: id, Metadata: s.config.Metadata, State: s.state, CreatedAt: s.created,
				Labels: s.config.Labels, Annotations: s.config.Annotations,
			})
		}
	}
	return reply, nil
}

func (r *containerRuntime) CreateContainer(_ context.Context, req *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	defer r.lock()()
	id := r.newID()
	r.containers[id] = &container{req.PodSandboxId, req.Config, cri.ContainerState_CONTAINER_CREATED, time.Now().UnixNano()}
	return &cri.CreateContainerResponse{ContainerId: id}, nil
}

func (r *containerRuntime) StartContainer(_ context.Context, req *cri.StartContainerRequest) (*cri.StartContainerResponse, error) {
	defer r.lock()()
	c := r.containers[req.ContainerId]
	if c == nil {
		return nil, errNotFound
	}
	c.state = cri.ContainerState_CONTAINER_RUNNING
	if slices.Equal(c.config.Command, []string{"true"}) {
		c.state = cri.ContainerState_CONTAINER_EXITED
	}
	return &cri.StartContainerResponse{}, nil
}

func (r *containerRuntime) StopContainer(_ context.Context, req *cri.StopContainerRequest) (*cri.StopContainerResponse, error) {
	defer r.lock()()
	if c := r.containers[req.ContainerId]; c != nil {
		c.state = cri.ContainerState_CONTAINER_EXITED
	}
	return &cri.StopContainerResponse{}, nil
}

func (r *containerRuntime) RemoveContainer(_ context.Context, req *cri.RemoveContainerRequest) (*cri.RemoveContainerResponse, error) {
	defer r.lock()()
	delete(r.containers, req.ContainerId)
	return &cri.RemoveContainerResponse{}, nil
}

func (r *containerRuntime) ListContainers(_ context.Context, req *cri.ListContainersRequest) (*cri.ListContainersResponse, error) {
	defer r.lock()()
	f, reply := req.GetFilter(), &cri.ListContainersResponse{}
	for id, c := range r.containers {
		if selected(f.GetId(), id, f.GetLabelSelector(), c.config.Labels) && (f.GetState() == nil || f.State.State == c.state) &&
			(f.GetPodSandboxId() == "" || f.PodSandboxId == c.sandbox) {
			reply.Containers = append(reply.Containers, &cri.Container{
				Id: id, PodSandboxId: c.sandbox, Metadata: c.config.Metadata, State: c.state, CreatedAt: c.created,
				Image: c.config.Image, ImageRef: c.config.Image.Image, Labels: c.config.Labels, Annotations: c.config.Annotations,
			})
		}
	}
	return reply, nil
}

func (r *containerRuntime) ContainerStatus(_ context.Context, req *cri.ContainerStatusRequest) (*cri.ContainerStatusResponse, error) {
	defer r.lock()()
	c := r.containers[req.ContainerId]
	if c == nil {
		return nil, errNotFound
	}
	return &cri.ContainerStatusResponse{Status: &cri.ContainerStatus{
		Id: req.ContainerId, Metadata: c.config.Metadata, State: c.state, CreatedAt: c.created, StartedAt: c.created, FinishedAt: c.created,
		Image: c.config.Image, ImageRef: c.config.Image.Image, Labels: c.config.Labels, Annotations: c.config.Annotations,
	}}, nil
}

func (r *containerRuntime) UpdateContainerResources(context.Context, *cri.UpdateContainerResourcesRequest) (*cri.UpdateContainerResourcesResponse, error) {
	return &cri.UpdateContainerResourcesResponse{}, nil
}

func (r *containerRuntime) ListContainerStats(context.Context, *cri.ListContainerStatsRequest) (*cri.ListContainerStatsResponse, error) {
	return &cri.ListContainerStatsResponse{}, nil
}

// imageService has every image.
type imageService struct {
	cri.UnimplementedImageServiceServer
}

func (imageService) ListImages(context.Context, *cri.ListImagesRequest) (*cri.ListImagesResponse, error) {
	return &cri.ListImagesResponse{}, nil
}

func (imageService) ImageStatus(_ context.Context, req *cri.ImageStatusRequest) (*cri.ImageStatusResponse, error) {
	return &cri.ImageStatusResponse{Image: &cri.Image{Id: req.Image.Image, Size: 1}}, nil
}

func (imageService) PullImage(_ context.Context, req *cri.PullImageRequest) (*cri.PullImageResponse, error) {
	return &cri.PullImageResponse{ImageRef: req.Image.Image}, nil
}

func (imageService) ImageFsInfo(context.Context, *cri.ImageFsInfoRequest) (*cri.ImageFsInfoResponse, error) {
	usage := []*cri.FilesystemUsage{{
		Timestamp: time.Now().UnixNano(), FsId: &cri.FilesystemIdentifier{Mountpoint: "/run"},
		UsedBytes: &cri.UInt64Value{}, InodesUsed: &cri.UInt64Value{},
	}}
	return &cri.ImageFsInfoResponse{ImageFilesystems: usage, ContainerFilesystems: usage}, nil
}
