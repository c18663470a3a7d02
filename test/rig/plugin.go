//go:build e2e

package rig

import (
	"context"
	"fmt"
	"net"
	"path"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	plugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// devicePlugin advertises the devices of one resource. It states no
// preference, so the kubelet picks among them at random, which is the hardest
// case for a prediction.
type devicePlugin struct {
	plugin.UnimplementedDevicePluginServer

	resource  string
	perSocket int
	unhealthy sync.Map // keyed by device id
	changed   chan struct{}
}

func (n *Node) startPlugins(t testing.TB) {
	conn, err := grpc.NewClient("unix://"+n.Path(plugin.KubeletSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	// The kubelet empties the directory before it listens there.
	Eventually(t, "the device manager of "+n.Name, func() error {
		probe, err := net.Dial("unix", n.Path(plugin.KubeletSocket))
		if err != nil {
			return err
		}
		return probe.Close()
	})
	n.plugins = map[string]*devicePlugin{}
	for resource, perSocket := range n.Machine.DevicesPerSocket {
		p := &devicePlugin{resource: resource, perSocket: perSocket, changed: make(chan struct{}, 1)}
		n.plugins[resource] = p
		endpoint := path.Base(resource) + ".sock"
		serve(t, n.Path(plugin.DevicePluginPath+endpoint), func(s *grpc.Server) { plugin.RegisterDevicePluginServer(s, p) })
		_, err := plugin.NewRegistrationClient(conn).Register(t.Context(),
			&plugin.RegisterRequest{Version: plugin.Version, Endpoint: endpoint, ResourceName: resource})
		must(t, err)
	}
}

// SetHealthy changes what a plugin says of a device. Ids are the resource's
// last word and a number, as in gpu0, counted across the sockets.
func (n *Node) SetHealthy(resource, id string, healthy bool) {
	p := n.plugins[resource]
	if healthy {
		p.unhealthy.Delete(id)
	} else {
		p.unhealthy.Store(id, true)
	}
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *devicePlugin) GetDevicePluginOptions(context.Context, *plugin.Empty) (*plugin.DevicePluginOptions, error) {
	return &plugin.DevicePluginOptions{}, nil
}

func (p *devicePlugin) ListAndWatch(_ *plugin.Empty, stream plugin.DevicePlugin_ListAndWatchServer) error {
	for {
		list := &plugin.ListAndWatchResponse{}
		for i := range sockets * p.perSocket {
			device := &plugin.Device{
				ID: fmt.Sprint(path.Base(p.resource), i), Health: plugin.Healthy,
				Topology: &plugin.TopologyInfo{Nodes: []*plugin.NUMANode{{ID: int64(i / p.perSocket)}}},
			}
			if _, bad := p.unhealthy.Load(device.ID); bad {
				device.Health = plugin.Unhealthy
			}
			list.Devices = append(list.Devices, device)
		}
		if err := stream.Send(list); err != nil {
			return err
		}
		select {
		case <-p.changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (p *devicePlugin) Allocate(_ context.Context, request *plugin.AllocateRequest) (*plugin.AllocateResponse, error) {
	reply := &plugin.AllocateResponse{}
	for range request.ContainerRequests {
		reply.ContainerResponses = append(reply.ContainerResponses, &plugin.ContainerAllocateResponse{})
	}
	return reply, nil
}
