package slurm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// commandTimeout is well above Slurm's own, so that Slurm normally gives the reason.
const commandTimeout = 2 * time.Minute

var (
	// viewSettings are variables with which users filter or reshape what the commands print.
	viewSettings = regexp.MustCompile(`^(SQUEUE_|SINFO_|SCONTROL_|SLURM_CLUSTERS=|SLURM_BITSTR_LEN=)`)
	clusterLine  = regexp.MustCompile(`(?m)^ClusterName *= (\S+)$`)
	confLine     = regexp.MustCompile(`(?m)^SLURM_CONF *= (.+)$`)
	userLine     = regexp.MustCompile(`(?m)^SlurmUser *= .*\((\d+)\)$`)
)

// runCommand runs one of Slurm's commands and returns what it printed.
func runCommand(ctx context.Context, program string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	// Left alone, some versions cut long lists short.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), viewSettings.MatchString), "SLURM_BITSTR_LEN=0")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	switch complaint := strings.TrimSpace(stderr.String()); {
	case err == nil:
		return string(out), nil
	case ctx.Err() != nil:
		err = ctx.Err()
	case complaint != "":
		err = errors.New(complaint)
	}
	return "", fmt.Errorf("%s: %w", program, err)
}

// controller is what matters of slurmctld's configuration.
type controller struct {
	// cluster is fit for a label's value and a reservation's name.
	cluster string
	uid     string
	// confDir is the folder of slurm.conf.
	confDir string
}

func readController(ctx context.Context) (controller, error) {
	text, err := runCommand(ctx, "scontrol", "show", "config")
	if err != nil {
		return controller{}, err
	}
	cluster, user, conf := clusterLine.FindStringSubmatch(text), userLine.FindStringSubmatch(text), confLine.FindStringSubmatch(text)
	if cluster == nil || user == nil || conf == nil {
		return controller{}, errors.New("scontrol shows no ClusterName, SlurmUser or SLURM_CONF")
	}
	name := cluster[1]
	if !plainName.MatchString(name) || strings.Trim(name, "._-") != name {
		name = shortened("x" + escaped(name) + "x")
	}
	return controller{cluster: name, uid: user[1], confDir: filepath.Dir(conf[1])}, nil
}

// usableNodes returns the nodes of some partitions, or of the default one, that can start a job now or once others end.
func usableNodes(ctx context.Context, partitions string) ([]string, error) {
	text, err := runCommand(ctx, "sinfo", "--all", "--noheader", "--Node", "--format=%N %P %T")
	if err != nil {
		return nil, err
	}
	return parseUsableNodes(text, partitions), nil
}

// A "*" after a state means that the node does not respond.
var usableState = regexp.MustCompile(`^(idle|mixed|allocated|completing|planned|reserved)[~#%!+^@-]*$`)

func parseUsableNodes(text, partitions string) []string {
	var nodes []string
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) != 3 || !usableState.MatchString(fields[2]) {
			continue
		}
		partition, isDefault := strings.CutSuffix(fields[1], "*")
		if partitions == "" && isDefault || slices.Contains(strings.Split(partitions, ","), partition) {
			nodes = append(nodes, fields[0])
		}
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}
