package web

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	pb "github.com/topoplace/topoplace/gen/topoplace/v1"
	"github.com/topoplace/topoplace/service/api/convert"
	"github.com/topoplace/topoplace/service/capacity"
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
	manifest                                    string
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

// formLike fills the form from a workload's first group, as far as it has fields for it.
func formLike(w *fleet.Workload) tryForm {
	g := &w.Groups[0]
	f := tryForm{count: strconv.Itoa(g.Count), alignment: string(g.Shape.Alignment)}
	var other []string
	for _, a := range g.Shape.Peak {
		switch text := fleet.FormatQuantity(a.Resource, a.Value); {
		case a.Resource == fleet.ResourceCPU:
			f.cpu = text
		case a.Resource == fleet.ResourceMemory:
			f.memory = text
		case capacity.IsGPU(a.Resource) && f.gpu == "":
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
	if !g.NodeRules.Selector.IsEverything() {
		f.selector = g.NodeRules.Selector.String()
	}
	return f
}

func (f tryForm) workload() (*fleet.Workload, error) {
	g := &pb.Group{Alignment: f.alignment}
	var err error
	if g.Resources, err = f.resources(); err != nil {
		return nil, err
	}
	if f.count != "" {
		count, err := strconv.ParseInt(f.count, 10, 32)
		if err != nil || count < 1 {
			return nil, fleet.Invalid("members", "%q is not a number from 1 up", f.count)
		}
		g.Count = new(int32(count))
	}
	if g.Affinity, err = affinityFor(f.selector); err != nil {
		return nil, fleet.Under("node labels", err)
	}
	w := &pb.Workload{Groups: []*pb.Group{g}}
	if f.within != "" {
		w.Within = []*pb.Within{{TopologyKey: f.within, Required: true}}
	}
	return convert.Workload(fleet.DefaultNamespace, w)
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
	if len(resources) == 0 {
		return nil, errors.New("give some CPUs, memory or GPUs")
	}
	return resources, nil
}

func affinityFor(text string) (*pb.Affinity, error) {
	selector, err := convert.ParseSelector(text)
	if err != nil || selector.IsEverything() {
		return nil, err
	}
	term := &pb.NodeSelectorTerm{MatchExpressions: convert.Map(selector.Requirements, func(r fleet.Requirement) *pb.Requirement {
		return &pb.Requirement{Key: r.Key, Operator: string(r.Operator), Values: r.Values}
	})}
	return &pb.Affinity{NodeAffinity: &pb.NodeAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution: &pb.NodeSelector{NodeSelectorTerms: []*pb.NodeSelectorTerm{term}},
	}}, nil
}

// read fills in the form and the workload from a pasted manifest, a link or
// the form's own fields. The workload stays nil where nothing was asked.
func (v *trial) read(r *http.Request) (err error) {
	here := addressOf(r.URL)
	switch {
	case r.Method == http.MethodPost:
		return v.readManifest(r)
	case here.get("workload") != "":
		if v.workload, err = here.workload(); err == nil {
			v.form = formLike(v.workload)
		}
	case len(here.query) > 0:
		v.form = formOf(here)
		v.workload, err = v.form.workload()
	}
	return err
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
	text := v.form.manifest
	v.form, v.manifestWarnings = formLike(v.workload), parsed.Warnings
	v.form.manifest = text
	return nil
}

func gpuOptions(uses capacity.Uses, chosen string) []option {
	var options []option
	for _, use := range uses {
		if capacity.IsGPU(use.Resource) && use.Resource != chosen {
			options = append(options, option{use.Resource, use.Resource})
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
