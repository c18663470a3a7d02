package discover

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// queryColumns are asked of nvidia-smi, and are assumed of saved output that has no header.
var queryColumns = []string{"index", "uuid", "pci.bus_id", "name", "memory.total"}

// columnMIGMode is asked for too, and is optional in saved output.
const columnMIGMode = "mig.mode.current"

// lostGPUPattern matches what nvidia-smi prints in place of a GPU that has stopped answering.
var lostGPUPattern = regexp.MustCompile(`(?m)^Unable to determine the device handle for GPU.*?([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.[0-7]).*$`)

// parseTable reads nvidia-smi's CSV into rows by column name, leaving out values that it does not have.
func parseTable(text string, columns []string) ([]map[string]string, error) {
	reader := csv.NewReader(strings.NewReader(unpasted(text)))
	// A spreadsheet may have saved it with its own separator.
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	if at := strings.IndexAny(first, ",;\t"); at >= 0 {
		reader.Comma = rune(first[at])
	}
	reader.TrimLeadingSpace, reader.LazyQuotes, reader.FieldsPerRecord = reader.Comma != '\t', true, -1
	var rows []map[string]string
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, err
		}
		if strings.TrimSpace(strings.Join(cells, "")) == "" {
			continue
		}
		if header := columnNames(cells); slices.Contains(header, "pci.bus_id") {
			columns = header
			continue
		}
		if len(cells) != len(columns) {
			line, _ := reader.FieldPos(0)
			return nil, fmt.Errorf("line %d, %.60q, does not have the comma-separated columns %s",
				line, strings.Join(cells, ", "), printable(strings.Join(columns, ",")))
		}
		row := map[string]string{}
		for i, cell := range cells {
			// Missing values read "[N/A]", "[Not Supported]" and the like.
			cell = strings.TrimSpace(cell)
			if cell != "N/A" && !strings.HasPrefix(cell, "[") {
				row[columns[i]] = cell
			}
		}
		rows = append(rows, row)
	}
}

// columnNames drops the units from a header such as "memory.total [MiB]".
func columnNames(cells []string) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		name, _, _ := strings.Cut(cell, "[")
		names[i] = strings.ToLower(strings.TrimSpace(name))
	}
	return names
}

// parseQuery returns the GPUs that answered, in nvidia-smi's order.
func parseQuery(text string) ([]*unit, error) {
	rows, err := parseTable(lostGPUPattern.ReplaceAllString(text, ""), queryColumns)
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, errors.New("no GPU is listed")
	}
	if err := fleet.CheckLimit("GPUs", len(rows), fleet.MaxDevices); err != nil {
		return nil, err
	}
	var gpus []*unit
	for i, row := range rows {
		address, ok := parsePCIAddress(row["pci.bus_id"])
		if !ok {
			return nil, fmt.Errorf("GPU %d has the pci.bus_id %.40q; save nvidia-smi --query-gpu=%s --format=csv", i, row["pci.bus_id"], strings.Join(queryColumns, ","))
		}
		if findAddress(gpus, address) != nil {
			return nil, fmt.Errorf("GPU %s is listed twice", address)
		}
		u := newNvidiaGPU(address)
		u.set(fleet.AttributeUUID, row["uuid"])
		u.set(fleet.AttributeModel, row["name"])
		u.setMemory(row["memory.total"], "MiB")
		if row["memory.total"] != "" && u.Attributes[fleet.AttributeMemory] == "" {
			return nil, fmt.Errorf("GPU %s has the memory.total %.40q, not a size such as 81559 MiB", address, row["memory.total"])
		}
		index, ok := parseCount(row["index"])
		if !ok {
			index = int64(i)
		}
		u.smiName, u.migEnabled = fmt.Sprint("GPU", index), row[columnMIGMode] == "Enabled"
		// This serves only without a PCI bus. nvidia-smi's index, like the minor, skips a lost GPU.
		u.set(AttributeMinor, fmt.Sprint(index))
		gpus = append(gpus, u)
	}
	return gpus, nil
}

func newNvidiaGPU(address string) *unit {
	u := newUnit(address)
	u.Resource, u.Kind = ResourceNVIDIA, fleet.DeviceGPU
	u.set(AttributeVendor, VendorNVIDIA)
	u.set(AttributeClass, class3D)
	return u
}

func findAddress(units []*unit, address string) *unit {
	if i := slices.IndexFunc(units, func(u *unit) bool { return u.PCIAddress == address }); i >= 0 {
		return units[i]
	}
	return nil
}

// addQuery adds the output of nvidia-smi --query-gpu. On an error it changes nothing.
func (inv *inventory) addQuery(text string) error {
	answers, err := parseQuery(text)
	if err != nil {
		return err
	}
	if len(inv.units) == 0 {
		// Sandboxes and some dumps have no PCI bus, and nvidia-smi is all there is to go by.
		inv.units = answers
	}
	gpus := inv.gpus(VendorNVIDIA)
	for _, answer := range answers {
		if findAddress(gpus, answer.PCIAddress) == nil {
			return fmt.Errorf("this machine has no NVIDIA GPU at %s; is the output from another one?", answer.PCIAddress)
		}
	}
	for _, u := range gpus {
		answer := findAddress(answers, u.PCIAddress)
		if answer == nil {
			u.Unhealthy = true
			inv.warn("nvidia-smi does not list GPU %s; it is marked unhealthy", u.ID)
			continue
		}
		u.smiName, u.migEnabled = answer.smiName, answer.migEnabled
		for _, key := range []string{fleet.AttributeUUID, fleet.AttributeModel, fleet.AttributeMemory} {
			u.set(key, answer.Attributes[key])
		}
	}
	numberGPUs(gpus, AttributeIndex, func(u *unit) bool { return u.smiName != "" })
	return nil
}
