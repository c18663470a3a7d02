package simulate

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/topoplace/topoplace/service/fleet"
)

// ReadPods reads a pod list in the columns of Alibaba's 2023 GPU trace.
// gpu_spec, creation_time and deletion_time may be left out.
func ReadPods(text []byte) ([]Pod, error) {
	return readRows(text, []string{"cpu_milli", "memory_mib", "num_gpu", "gpu_milli"}, func(r *row) Pod {
		gpus, milli := r.number("num_gpu", fleet.MaxDevices), r.number("gpu_milli", fleet.Whole)
		if gpus > 1 && milli != fleet.Whole {
			r.fail("gpu_milli", "must be 1000 where num_gpu is above 1, since a share is of one GPU")
		}
		return Pod{
			MilliCPU: r.number("cpu_milli", mostMilliCPU), MemoryMiB: r.number("memory_mib", mostMiB),
			GPUMilli: gpus * milli, Models: r.text("gpu_spec"),
			Arrives: r.optional("creation_time", 0), Leaves: r.optional("deletion_time", -1),
		}
	})
}

// ReadNodes reads a node list in the columns of the same trace. model may be left out.
func ReadNodes(text []byte) ([]Node, error) {
	seen := map[string]bool{}
	return readRows(text, []string{"sn", "cpu_milli", "memory_mib", "gpu"}, func(r *row) Node {
		n := Node{
			Name: r.text("sn"), CPUs: int(r.number("cpu_milli", mostMilliCPU) / fleet.Whole),
			MemoryMiB: r.number("memory_mib", mostMiB), GPUs: int(r.number("gpu", fleet.MaxDevices)), Model: r.text("model"),
		}
		if n.Name == "" || seen[n.Name] {
			r.fail("sn", "must be a name that no other node has")
		}
		if n.CPUs == 0 {
			r.fail("cpu_milli", "must be at least 1000")
		}
		seen[n.Name] = true
		return n
	})
}

const (
	mostMilliCPU = (fleet.MaxCPUID + 1) * fleet.Whole
	mostMiB      = fleet.MaxAmount >> 20
)

// row is one record, read by column name. It keeps its first error.
type row struct {
	columns map[string]int
	cells   []string
	line    int
	err     error
}

func (r *row) text(column string) string {
	if at, ok := r.columns[column]; ok && at < len(r.cells) {
		return strings.TrimSpace(r.cells[at])
	}
	return ""
}

func (r *row) fail(column, problem string) {
	if r.err == nil {
		r.err = fmt.Errorf("line %d: %s is %q, but %s", r.line, column, r.text(column), problem)
	}
}

func (r *row) number(column string, most int64) int64 {
	text := r.text(column)
	// "12.000" is twelve thousand in much of the world, so it is not guessed at.
	if _, fraction, ok := strings.Cut(text, "."); ok && len(fraction) == 3 {
		text = ""
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || value != math.Trunc(value) || value < 0 || value > float64(most) {
		r.fail(column, fmt.Sprintf("must be a whole number from 0 to %d, without separators", most))
		return 0
	}
	return int64(value)
}

func (r *row) optional(column string, absent int64) int64 {
	if r.text(column) == "" {
		return absent
	}
	return r.number(column, fleet.MaxAmount)
}

func readRows[T any](text []byte, required []string, convert func(*row) T) ([]T, error) {
	reader, columns, skipped, err := findHeader(text, required)
	if err != nil {
		return nil, err
	}
	var rows []T
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if strings.TrimSpace(strings.Join(cells, "")) == "" {
			continue
		}
		line, _ := reader.FieldPos(0)
		r := row{columns: columns, cells: cells, line: skipped + line}
		rows = append(rows, convert(&r))
		if r.err != nil {
			return nil, r.err
		}
	}
	if len(rows) == 0 {
		return nil, errors.New("there is no row below the header")
	}
	return rows, nil
}

// findHeader returns a reader of the rows below the first line that names the
// required columns, whatever separates them, and how many lines precede those rows.
func findHeader(text []byte, required []string) (*csv.Reader, map[string]int, int, error) {
	const searched = 50
	for line := 1; line <= searched && len(text) > 0; line++ {
		var header []byte
		header, text, _ = bytes.Cut(text, []byte("\n"))
		for _, separator := range ",;\t|" {
			columns := columnsOf(header, separator)
			if !slices.ContainsFunc(required, func(name string) bool { _, ok := columns[name]; return !ok }) {
				return newReader(text, separator), columns, line, nil
			}
		}
	}
	return nil, nil, 0, fmt.Errorf("no header line has the columns %s", strings.Join(required, ", "))
}

func columnsOf(header []byte, separator rune) map[string]int {
	columns := map[string]int{}
	names, _ := newReader(header, separator).Read() // A line that does not parse is not the header.
	for at, name := range slices.Backward(names) {
		columns[strings.ToLower(strings.Join(strings.Fields(name), "_"))] = at
	}
	return columns
}

func newReader(text []byte, separator rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.TrimLeadingSpace = separator, -1, separator != '\t'
	return reader
}
