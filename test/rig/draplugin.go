//go:build e2e

package rig

import (
	"context"
	"path"
	"sync"
	"testing"

	"google.golang.org/grpc"
	dra "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// DRADriver is the node's side of a DRA driver that prepares whatever it is asked to.
type DRADriver struct {
	dra.UnimplementedDRAPluginServer
	registration.UnimplementedRegistrationServer
	name     string
	prepared sync.Map
}

// StartDRADriver registers a driver with the node's kubelet. The caller publishes its devices.
func (n *Node) StartDRADriver(t testing.TB, name string) *DRADriver {
	d := &DRADriver{name: name}
	serve(t, n.Path(d.socket()), func(s *grpc.Server) {
		dra.RegisterDRAPluginServer(s, d)
		registration.RegisterRegistrationServer(s, d)
	})
	return d
}

func (d *DRADriver) socket() string { return path.Join(kubeletDir, "plugins_registry", d.name+".sock") }

// Prepared reports whether the kubelet has had a claim prepared, and not yet unprepared.
func (d *DRADriver) Prepared(claim string) bool {
	_, prepared := d.prepared.Load(claim)
	return prepared
}

// GetInfo is part of the kubelet's registration protocol.
func (d *DRADriver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.DRAPlugin, Name: d.name, Endpoint: d.socket(), SupportedVersions: []string{dra.DRAPluginService}}, nil
}

// NotifyRegistrationStatus is part of the kubelet's registration protocol.
func (*DRADriver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

// NodePrepareResources is part of the DRA protocol.
func (d *DRADriver) NodePrepareResources(_ context.Context, r *dra.NodePrepareResourcesRequest) (*dra.NodePrepareResourcesResponse, error) {
	reply := &dra.NodePrepareResourcesResponse{Claims: map[string]*dra.NodePrepareResourceResponse{}}
	for _, claim := range r.GetClaims() {
		d.prepared.Store(claim.GetName(), true)
		reply.Claims[claim.GetUid()] = &dra.NodePrepareResourceResponse{}
	}
	return reply, nil
}

// NodeUnprepareResources is part of the DRA protocol.
func (d *DRADriver) NodeUnprepareResources(_ context.Context, r *dra.NodeUnprepareResourcesRequest) (*dra.NodeUnprepareResourcesResponse, error) {
	reply := &dra.NodeUnprepareResourcesResponse{Claims: map[string]*dra.NodeUnprepareResourceResponse{}}
	for _, claim := range r.GetClaims() {
		d.prepared.Delete(claim.GetName())
		reply.Claims[claim.GetUid()] = &dra.NodeUnprepareResourceResponse{}
	}
	return reply, nil
}
