//go:build e2e

package rig

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const serviceAccountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// nodePods counts the pods that have run on nodes.
var nodePods atomic.Int32

// Pod is a program that runs as a workload's pod would.
type Pod struct {
	*Process
	// Name is that of its Pod object.
	Name      string
	container corev1.Container
	ip        string
}

// RunPod runs the program of a Deployment, StatefulSet or DaemonSet, such as
// "daemonset/agent", as its pod template says: with its arguments, environment,
// user, volumes and service account. The program comes from PATH instead of an
// image, and every Service's name resolves to loopback. With a node, the
// program sees that node's hardware and the pod is bound there.
func (c *Cluster) RunPod(t testing.TB, namespace, workload string, node *Node) *Pod {
	t.Helper()
	var template corev1.PodTemplateSpec
	must(t, json.Unmarshal([]byte(c.Run(t, "kubectl", "get", "-n", namespace, workload, "-o", "jsonpath={.spec.template}")), &template))
	p := &podSetup{t: t, cluster: c, node: node, spec: template.Spec, ip: hostIP}
	if node != nil {
		// All pods share one network, in which each node's needs an address of its own to listen on.
		number := nodePods.Add(1)
		p.ip = fmt.Sprintf("127.1.%d.%d", number/256, number%256)
	}
	p.create(namespace, filepath.Base(workload), template)
	container := template.Spec.Containers[0]
	v := view{Env: p.environment(container), Mounts: p.mounts(container)}
	if security := template.Spec.SecurityContext; security != nil && security.RunAsUser != nil {
		v.User = int(*security.RunAsUser)
	}
	argv := slices.Concat(container.Command, container.Args)
	for i := range argv {
		for _, variable := range v.Env {
			name, value, _ := strings.Cut(variable, "=")
			argv[i] = strings.ReplaceAll(argv[i], "$("+name+")", value)
		}
	}
	t.Cleanup(func() {
		// With its node the pod may be gone already.
		_ = c.Core.Delete().Namespace(namespace).Resource("pods").Name(p.pod.Name).Do(context.Background())
	})
	return &Pod{Process: start(t, p.pod.Name, v, filepath.Base(argv[0]), argv[1:]...), Name: p.pod.Name, container: container, ip: p.ip}
}

// AwaitReady waits until the container's HTTP probes pass.
func (p *Pod) AwaitReady(t testing.TB) {
	t.Helper()
	// A kubelet's probes verify no certificate either.
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}
	for _, probe := range []*corev1.Probe{p.container.StartupProbe, p.container.LivenessProbe, p.container.ReadinessProbe} {
		if probe == nil {
			continue
		}
		get := probe.HTTPGet
		port := get.Port.IntVal
		for _, named := range p.container.Ports {
			if named.Name == get.Port.StrVal {
				port = named.ContainerPort
			}
		}
		url := fmt.Sprintf("%s://%s:%d%s", strings.ToLower(string(get.Scheme)), p.ip, port, get.Path)
		Eventually(t, url, func() error {
			reply, err := client.Get(url)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if reply.StatusCode != http.StatusOK {
				return errors.New(reply.Status)
			}
			return nil
		})
	}
}

// podSetup does for one pod what controllers and the kubelet would.
type podSetup struct {
	t       testing.TB
	cluster *Cluster
	node    *Node
	spec    corev1.PodSpec
	ip      string
	pod     corev1.Pod
}

// create makes the Pod object that tokens are bound to. It leaves out what the
// kubelet could not provide, and keeps a pod without a node from every scheduler.
func (p *podSetup) create(namespace, name string, template corev1.PodTemplateSpec) {
	container := template.Spec.Containers[0]
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: name + "-", Labels: template.Labels}, Spec: corev1.PodSpec{
		ServiceAccountName: template.Spec.ServiceAccountName, SchedulerName: "none",
		Containers: []corev1.Container{{Name: container.Name, Image: container.Image, Resources: container.Resources}},
	}}
	if p.node != nil {
		pod.Spec.NodeName = p.node.Name
	}
	must(p.t, p.cluster.Core.Post().Namespace(namespace).Resource("pods").Body(&pod).Do(p.t.Context()).Into(&p.pod))
}

func (p *podSetup) environment(container corev1.Container) []string {
	fields := map[string]string{"spec.nodeName": p.pod.Spec.NodeName, "metadata.name": p.pod.Name, "metadata.namespace": p.pod.Namespace, "status.podIP": p.ip}
	env := []string{"KUBERNETES_SERVICE_HOST=" + apiHost, "KUBERNETES_SERVICE_PORT=" + apiPort}
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil {
			variable.Value = fields[from.FieldRef.FieldPath]
		}
		env = append(env, variable.Name+"="+variable.Value)
	}
	return env
}

func (p *podSetup) mounts(container corev1.Container) (mounts []mount) {
	if p.node != nil {
		mounts = p.node.mounts()
	}
	mounts = append(mounts, mount{Source: p.directory("etc", map[string]string{"hosts": p.hosts()}) + "/hosts", Target: "/etc/hosts"})
	if automount := p.spec.AutomountServiceAccountToken; automount == nil || *automount {
		authority, err := os.ReadFile(apiCert)
		must(p.t, err)
		files := map[string]string{"token": p.token(""), "ca.crt": string(authority), "namespace": p.pod.Namespace}
		mounts = append(mounts, mount{Source: p.directory("serviceaccount", files), Target: serviceAccountDir, ReadOnly: true})
	}
	for _, m := range container.VolumeMounts {
		var source string
		if at := slices.IndexFunc(p.spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name }); at >= 0 {
			source = p.materialize(p.spec.Volumes[at])
		} else {
			// A StatefulSet's claim is not in the template, and outlasts the pod.
			source = p.directory("../"+p.pod.GenerateName+m.Name, nil)
		}
		mounts = append(mounts, mount{Source: source, Target: m.MountPath, ReadOnly: m.ReadOnly})
	}
	return mounts
}

func (p *podSetup) hosts() string {
	var services corev1.ServiceList
	must(p.t, p.cluster.Core.Get().Namespace(p.pod.Namespace).Resource("services").Do(p.t.Context()).Into(&services))
	hosts := "127.0.0.1 localhost\n"
	for _, service := range services.Items {
		hosts += fmt.Sprintf("%s %s.%s.svc\n", hostIP, service.Name, service.Namespace)
	}
	return hosts
}

// materialize returns a directory with the volume's contents.
func (p *podSetup) materialize(volume corev1.Volume) string {
	files := map[string]string{}
	get := p.cluster.Core.Get().Namespace(p.pod.Namespace)
	switch {
	case volume.HostPath != nil:
		return p.node.Path(volume.HostPath.Path)
	case volume.ConfigMap != nil:
		var config corev1.ConfigMap
		must(p.t, get.Resource("configmaps").Name(volume.ConfigMap.Name).Do(p.t.Context()).Into(&config))
		files = config.Data
	case volume.Secret != nil:
		var secret corev1.Secret
		must(p.t, get.Resource("secrets").Name(volume.Secret.SecretName).Do(p.t.Context()).Into(&secret))
		for key, value := range secret.Data {
			if items := volume.Secret.Items; items == nil || slices.ContainsFunc(items, func(i corev1.KeyToPath) bool { return i.Key == key }) {
				files[key] = string(value)
			}
		}
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			files[source.ServiceAccountToken.Path] = p.token(source.ServiceAccountToken.Audience)
		}
	}
	return p.directory(volume.Name, files)
}

func (p *podSetup) directory(name string, files map[string]string) string {
	dir := filepath.Join(workDir, "pods", p.pod.Name, name)
	must(p.t, errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, fs.ModePerm), writeFiles(dir, files)))
	return dir
}

func (p *podSetup) token(audience string) string {
	request := authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: p.pod.Name, UID: p.pod.UID},
	}}
	if audience != "" {
		request.Spec.Audiences = []string{audience}
	}
	reply, err := p.cluster.Core.Post().Namespace(p.pod.Namespace).Resource("serviceaccounts").Name(p.spec.ServiceAccountName).SubResource("token").
		SetHeader("Accept", "application/json").Body([]byte(toJSON(p.t, request))).DoRaw(p.t.Context())
	must(p.t, err)
	must(p.t, json.Unmarshal(reply, &request))
	return request.Status.Token
}
