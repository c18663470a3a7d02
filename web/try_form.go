package web

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/fleet"
	"github.com/topoplace/topoplace/service/kube/manifest"
)

// mostPosted bounds a pasted manifest, as the browser encodes it.
const mostPosted = 1 << 20

const defaultGPU = "nvidia.com/gpu"

// tryForm is the fields of the form, as they were typed.
type tryForm struct {
	cpu, memory, gpu, gpuResource, other, count string
	alignment, within, selector                 string
	manifest, limit                             string
	// base is the workload that filled the fields, if any did. What they cannot show stays as it has it.
	base *fleet.Workload
}

var alignmentOptions = []option{
	{string(fleet.AlignBestEffort), "Best effort"},
	{string(fleet.AlignSingleNUMANode), "One NUMA node"},
	{string(fleet.AlignSingleSocket), "One socket"},
	{string(fleet.AlignRestricted), "Fewest NUMA nodes"},
	{string(fleet.AlignNone), "None"},
}

func formOf(here address) tryForm {
	field := func(name string) string { return strings.TrimSpace(here.get(name)) }
	return tryForm{
		cpu: field("cpu"), memory: field("memory"), gpu: field("gpu"), gpuResource: field("gpuResource"), other: field("other"),
		count: field("count"), alignment: field("alignment"), within: field("within"), selector: field("selector"),
	}
}

// address asks what the fields alone say.
func (f tryForm) address() address {
	return trySection.address().with("cpu", f.cpu).with("memory", f.memory).with("gpu", f.gpu).with("gpuResource", f.gpuResource).with("other", f.other).
		with("count", f.count).with("alignment", f.alignment).with("within", f.within).with("selector", f.selector).with("limit", f.limit)
}

// hidesRules reports whether the base has more to it than the fields show.
func (f tryForm) hidesRules() bool {
	alone, err := f.workload()
	return f.base != nil && (err != nil || alone.Encoded != f.base.Encoded)
}

// formLike fills the form from a workload's first group, as far as it has fields for it.
func formLike(w *fleet.Workload) tryForm {
	g := &w.Groups[0]
	f := tryForm{base: w, count: strconv.Itoa(g.Workers()), alignment: string(g.Shape.Alignment)}
	var other []string
	for _, a := range g.Shape.Peak.Renamed(fleet.Ordinary) {
		switch text := fleet.FormatQuantity(a.Resource, a.Value); {
		case a.Resource == fleet.ResourceCPU:
			f.cpu = text
		case a.Resource == fleet.ResourceMemory:
			f.memory = text
		case isGPU(a.Resource) && f.gpu == "":
			f.gpu, f.gpuResource = text, a.Resource
		default:
			other = append(other, a.Resource+"="+text)
		}
	}
	f.other = strings.Join(other, ", ")
	for _, within := range slices.Concat(w.Within, g.Within) {
		if within.Required {
			f.within = within.TopologyKey
		}
	}
	if selector, _ := labelSelection(&g.NodeRules); !selector.IsEverything() {
		f.selector = selector.String()
	}
	return f
}

// workload returns what the form's fields describe by themselves.
func (f tryForm) workload() (*fleet.Workload, error) {
	f.base = nil
	return f.edited()
}

// edited returns the form's base, changed only where a field differs from how the base filled it.
func (f tryForm) edited() (*fleet.Workload, error) {
	was, namespace, w := tryForm{}, fleet.DefaultNamespace, &pb.Workload{Groups: []*pb.Group{{}}}
	if f.base != nil {
		was, namespace, w = formLike(f.base), f.base.Namespace, convert.WorkloadProto(f.base)
	}
	g := w.Groups[0]
	g.Alignment = f.alignment
	if f.within != was.within {
		shown := func(within *pb.Within) bool {
			return within.GetTopologyKey() == was.within || within.GetTopologyKey() == f.within
		}
		w.Within, g.Within = slices.DeleteFunc(w.Within, shown), slices.DeleteFunc(g.Within, shown)
		if f.within != "" {
			w.Within = append(w.Within, &pb.Within{TopologyKey: f.within, Required: true})
		}
	}
	if err := cmp.Or(f.editResources(g, was), f.editCount(g), fleet.Under("node labels", f.editSelector(g, was))); err != nil {
		return nil, err
	}
	return convert.Workload(namespace, w)
}

// editResources puts other amounts in place of the group's containers, and keeps their host ports and claims.
func (f tryForm) editResources(g *pb.Group, was tryForm) error {
	resources, err := f.resources()
	if old, _ := was.resources(); err != nil || f.base != nil && maps.Equal(resources, old) {
		return err
	}
	if len(resources)+len(g.GetClaims()) == 0 {
		return errors.New("give some CPUs, memory or GPUs")
	}
	for _, claim := range g.GetClaims() {
		claim.UsedBy = nil
	}
	var ports []*pb.ContainerPort
	for _, c := range g.GetContainers() {
		ports = append(ports, c.GetPorts()...)
	}
	g.Resources, g.Containers, g.InitContainers, g.Overhead, g.PodRequests = resources, nil, nil, nil, nil
	if len(ports) > 0 {
		g.Resources, g.Containers = nil, []*pb.Container{{Name: "main", Resources: &pb.ResourceRequirements{Limits: resources}, Ports: ports}}
	}
	return nil
}

func (f tryForm) editCount(g *pb.Group) error {
	count, err := strconv.ParseInt(cmp.Or(f.count, "1"), 10, 32)
	if err != nil || count < 1 {
		return fleet.Invalid("members", "%q is not a number from 1 up", f.count)
	}
	g.Count = new(int32(count))
	if g.GetMinCount() > g.GetCount() {
		g.MinCount = nil
	}
	return nil
}

// editSelector replaces the conditions that labelSelection put in the field.
func (f tryForm) editSelector(g *pb.Group, was tryForm) error {
	selector, err := convert.ParseSelector(f.selector)
	if err != nil || f.selector == was.selector {
		return err
	}
	g.NodeSelector, g.Affinity = nil, cmp.Or(g.GetAffinity(), &pb.Affinity{})
	affinity := cmp.Or(g.Affinity.GetNodeAffinity(), &pb.NodeAffinity{})
	g.Affinity.NodeAffinity = affinity
	terms := affinity.GetRequiredDuringSchedulingIgnoredDuringExecution().GetNodeSelectorTerms()
	if len(terms) == 0 || len(terms) == 1 && len(terms[0].GetMatchFields()) == 0 {
		terms, affinity.RequiredDuringSchedulingIgnoredDuringExecution = []*pb.NodeSelectorTerm{{}}, nil
	}
	for _, r := range selector.Requirements {
		for _, term := range terms {
			term.MatchExpressions = append(term.MatchExpressions, &pb.Requirement{Key: r.Key, Operator: string(r.Operator), Values: r.Values})
		}
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = &pb.NodeSelector{NodeSelectorTerms: terms}
	}
	return nil
}

func (f tryForm) resources() (map[string]string, error) {
	given := [][2]string{{fleet.ResourceCPU, f.cpu}, {fleet.ResourceMemory, f.memory}, {cmp.Or(f.gpuResource, defaultGPU), f.gpu}}
	for pair := range strings.FieldsSeq(strings.ReplaceAll(f.other, ",", " ")) {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || text == "" {
			return nil, fleet.Invalid("other resources", "%q is not NAME=QUANTITY", pair)
		}
		given = append(given, [2]string{name, text})
	}
	resources := map[string]string{}
	for _, pair := range given {
		name, text := pair[0], pair[1]
		if text == "" || text == "0" {
			continue
		}
		if _, twice := resources[name]; twice {
			return nil, fleet.Invalid(name, "it is given twice")
		}
		if _, err := convert.Quantity(name, text); err != nil {
			return nil, fleet.Under(name, err)
		}
		resources[name] = text
	}
	return resources, nil
}

// read fills in the form and the question from a pasted manifest, a link, the
// form's fields, or a link and fields. The workload stays nil where nothing was asked.
func (v *trial) read(r *http.Request) error {
	if r.Method == http.MethodPost {
		return v.readManifest(r)
	}
	here := addressOf(r.URL)
	v.name, v.manifestWarnings, v.form = here.get("name"), here.get("warnings"), formOf(here)
	base, err := here.workload()
	filled := here.query.Has("cpu") || v.form != tryForm{}
	switch {
	case err != nil:
	case base == nil && filled:
		v.workload, err = v.form.workload()
	case filled:
		v.form.base = base
		v.workload, err = v.form.edited()
	default:
		v.workload = base
	}
	if base != nil && err == nil {
		v.form = formLike(v.workload)
	}
	v.form.limit = strings.TrimSpace(here.get("limit"))
	return cmp.Or(err, v.readLimit())
}

func (v *trial) readLimit() error {
	if v.form.limit == "" {
		return nil
	}
	limit, err := time.ParseDuration(v.form.limit)
	if err != nil {
		return fleet.Invalid("time limit", "%q is not a duration such as 90m or 8h", v.form.limit)
	}
	v.timeLimit, err = convert.Duration("time limit", durationpb.New(limit))
	return err
}

// limitText gives "8h" for "8h0m0s", and nothing for no limit.
func limitText(limit time.Duration) string {
	if limit == 0 {
		return ""
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(limit.String())
}

func (v *trial) readManifest(r *http.Request) error {
	r.Body = http.MaxBytesReader(nil, r.Body, mostPosted)
	if err := r.ParseForm(); err != nil {
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return errors.New("the manifest is over the dashboard's limit of 1 MiB; use topoplace place -f")
		}
		return err
	}
	v.form.manifest = r.PostForm.Get("manifest")
	parsed, err := manifest.WorkloadFile([]byte(v.form.manifest))
	if err != nil {
		return err
	}
	if v.workload, err = convert.Workload(cmp.Or(parsed.Namespace, fleet.DefaultNamespace), parsed.Workload); err != nil {
		return err
	}
	v.name, v.manifestWarnings = parsed.Name, strings.Join(parsed.Warnings, "\n")
	v.form, v.timeLimit = formLike(v.workload), parsed.TimeLimit
	v.form.limit = limitText(v.timeLimit)
	v.form.manifest = r.PostForm.Get("manifest")
	return nil
}

// gpuOptions puts the chosen kind first, and then the commonest.
func gpuOptions(supply map[string]int64, chosen string) []option {
	var options []option
	for _, resource := range commonestGPUs(supply) {
		if resource != chosen {
			options = append(options, option{resource, resource})
		}
	}
	if chosen != "" {
		options = append([]option{{chosen, chosen}}, options...)
	}
	return options
}

func withinOptions(levels []string, chosen string) []option {
	options := []option{{"", "Anywhere"}}
	for _, key := range levels {
		options = append(options, option{key, "One " + key[strings.LastIndex(key, "/")+1:]})
	}
	if chosen != "" && !slices.Contains(levels, chosen) {
		options = append(options, option{chosen, "One " + chosen})
	}
	return options
}
