package discover

import (
	"context"
	"regexp"
	"slices"
	"strings"
)

// NVLinkDomainLabel is the label that NVIDIA's GPU Feature Discovery gives to the nodes whose GPUs share an NVLink fabric.
const NVLinkDomainLabel = "nvidia.com/gpu.clique"

var (
	domainColumns = []string{"pci.bus_id", "fabric.clusterUuid", "fabric.cliqueId"}
	domainPattern = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\.\d{1,10}$`)
)

// noClusterUUID is what a GPU reports whose NVLinks do not leave its machine.
const noClusterUUID = "00000000-0000-0000-0000-000000000000"

// askDomain has a query of its own, since older drivers refuse a whole query that has these columns. So a failure is no news.
func (s *SMI) askDomain(ctx context.Context) {
	text, err := s.run(ctx, "--query-gpu="+strings.Join(domainColumns, ","), "--format=csv")
	if err == nil || len(nvlinkDomains(text)) > 0 {
		s.domain = text
	}
}

// nvlinkDomain reads any output of nvidia-smi --query-gpu. It is empty where that lacks the fabric's columns.
func (inv *inventory) nvlinkDomain(query string) string {
	domains := nvlinkDomains(query)
	if len(domains) > 1 {
		inv.warn("the GPUs are in %d NVLink domains, so the node is labelled with none", len(domains))
		return ""
	}
	return strings.Join(domains, "")
}

// nvlinkDomains lists the different domains of the GPUs, as CLUSTER-UUID.CLIQUE-ID.
func nvlinkDomains(text string) (domains []string) {
	rows, _ := parseTable(lostGPUPattern.ReplaceAllString(text, ""), queryColumns) // What is no table names no domain.
	for _, row := range rows {
		cluster := strings.ToLower(row["fabric.clusteruuid"])
		if domain := cluster + "." + row["fabric.cliqueid"]; cluster != noClusterUUID && domainPattern.MatchString(domain) && !slices.Contains(domains, domain) {
			domains = append(domains, domain)
		}
	}
	return domains
}
