package kube

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

const kubeletTimeout = 10 * time.Second

// KubeletOf asks the API server for a kubelet's /configz reply and its version.
// It needs the rights to get nodes and nodes/proxy.
func KubeletOf(ctx context.Context, core rest.Interface, name string) (configz []byte, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	var node corev1.Node
	if err := core.Get().Resource("nodes").Name(name).Do(ctx).Into(&node); err != nil {
		return nil, "", fmt.Errorf("reading the Node %s: %w", name, err)
	}
	reply := core.Get().Resource("nodes").Name(name).SubResource("proxy", "configz").Do(ctx)
	if err := reply.Error(); err != nil {
		return nil, "", fmt.Errorf("reading /configz of the Node %s: %w", name, err)
	}
	configz, err = reply.Raw()
	return configz, node.Status.NodeInfo.KubeletVersion, err
}
