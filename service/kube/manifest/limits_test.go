package manifest

import (
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/topoplace/topoplace/service/fleet"
)

func TestLimitsHoldInBoundedMemory(t *testing.T) {
	doubling := func(levels int, form string) string {
		text := "kind: Secret\na0: &a0 {x: y}\n"
		for i := 1; i <= levels; i++ {
			text += fmt.Sprintf("a%d: &a%[1]d "+form+"\n", i, i-1)
		}
		return text
	}
	for _, tc := range []struct{ name, text, want string }{
		{"size", strings.Repeat(" ", MaxBytes+1), "size in bytes"},
		{"one YAML object", "kind: Pod\n" + strings.Repeat("# "+strings.Repeat("x", 50_000)+"\n", 1+MaxObjectBytes/50_000), "bytes in the object at line 1"},
		{"one line", strings.Repeat("x", MaxObjectBytes+1), "bytes in line 1"},
		{"one JSON object", `{"items":[{"a":"` + strings.Repeat("x", 2*MaxObjectBytes) + `"}]}`, "bytes in the object at byte"},
		{"YAML nesting", strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1), "depth of nesting"},
		{"JSON nesting", strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000), "depth of nesting"},
		{"tiny values", "a: [" + strings.Repeat("1,", MaxObjectBytes/3) + "]", "values in one object"},
		{"aliases", doubling(40, "[*a%[2]d, *a%[2]d]"), "with aliases expanded"},
		{"merge keys", doubling(40, "{<<: [*a%[2]d, *a%[2]d]}"), "with aliases expanded"},
		{"aliases of a long string", "a: &a " + strings.Repeat("x", 500_000) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "with aliases expanded"},
		{"aliases in many documents", strings.Repeat(doubling(14, "[*a%[2]d, *a%[2]d]")+"---\n", 4000), "values in all"},
		{"an alias in its own anchor", "a: &a [*a]", "depth of nesting"},
		{"a long list", podWith("tolerations: [" + strings.Repeat("{},", MaxListItems+1) + "]"), "Pod p: spec.tolerations"},
		{"containers", podWith("containers: [" + strings.Repeat("{},", fleet.MaxContainers+1) + "]"), "spec.containers"},
		{"groups", strings.Repeat(podWith(oneContainer)+"\n---\n", fleet.MaxGroups+1), "workload objects"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			text := []byte(tc.text)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, err := Workload(text)
			runtime.ReadMemStats(&after)
			if _, ok := errors.AsType[*fleet.LimitError](err); !ok {
				t.Fatalf("got %v, want a LimitError", err)
			}
			wantError(t, err, tc.want)
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 64<<20 {
				t.Errorf("the refusal allocated %d MiB", allocated>>20)
			}
		})
	}
}

// A quantity that reached the decoder unchecked could keep it busy for minutes.
func TestEveryQuantityIsCheckedOrUnread(t *testing.T) {
	var walk func(typ reflect.Type, path string)
	walk = func(typ reflect.Type, path string) {
		switch kind := typ.Kind(); {
		case typ == reflect.TypeFor[resource.Quantity]():
			t.Errorf("%s is under neither quantityKeys nor unreadKeys", path)
		case kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map:
			walk(typ.Elem(), path)
		case kind == reflect.Struct:
			for f := range typ.Fields() {
				key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
				if f.IsExported() && !quantityKeys.Has(key) && !unreadKeys.Has(key) {
					walk(f.Type, path+"."+key)
				}
			}
		}
	}
	walk(reflect.TypeFor[struct {
		Pod         corev1.Pod
		Node        corev1.Node
		Deployment  appsv1.Deployment
		StatefulSet appsv1.StatefulSet
		Job         batchv1.Job
		Topology    topology
	}](), "")
}

func TestWarningsAreBounded(t *testing.T) {
	text := podWith(oneContainer)
	for i := range maxWarnings + 7 {
		text += fmt.Sprintf("\n---\nkind: Custom%d", i)
	}
	warnings := mustParse(t, text).Warnings
	wantEqual(t, warnings[maxWarnings:], []string{"7 more warnings are not shown"})
}

// FuzzManifest checks that no input panics, that every error has one of the two
// documented types, and that the streaming readers are as safe as the whole-text one.
func FuzzManifest(f *testing.F) {
	f.Add(sample(f, "chart.yaml"))
	f.Add(sample(f, "cluster.yaml"))
	f.Add(`{"kind":"PodList","items":[{"metadata":{"name":"a\u0062"},"spec":{"nodeName":"n","containers":[{"name":"c"}]}}]}`)
	f.Add(documents(custom("LeaderWorkerSet", "topoplace/within: rack", leaders), mpiRuntime(""), custom("TrainJob", "", "runtimeRef: {name: mpi}")))
	f.Add("a: &a {<<: {b: c}}\ngroups: [{count: 0x10, labels: *a}]")
	f.Fuzz(func(t *testing.T, text string) {
		read := func(p piece) error {
			_, err := p.trimmedObjects(true)
			return err
		}
		_, errWorkload := WorkloadFile([]byte(text))
		_, errCluster := Cluster([]byte(text))
		for _, err := range []error{errWorkload, errCluster, cutYAML(strings.NewReader(text), 0, read), cutJSON(strings.NewReader(text), read)} {
			_, invalid := errors.AsType[*fleet.FieldError](err)
			_, tooLarge := errors.AsType[*fleet.LimitError](err)
			if err != nil && !invalid && !tooLarge {
				t.Errorf("an error of type %T: %[1]v", err)
			}
		}
	})
}
