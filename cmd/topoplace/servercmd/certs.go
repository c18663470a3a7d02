package servercmd

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/topoplace/topoplace/cmd/topoplace/cli"
	"github.com/topoplace/topoplace/cmd/topoplace/output"
	"github.com/topoplace/topoplace/service/access"
	"github.com/topoplace/topoplace/service/access/certs"
)

type certsFlags struct {
	dir      string
	hosts    []string
	callers  map[access.Role]*[]string
	lifetime time.Duration
	renew    bool
}

var certifiedRoles = []access.Role{access.Admin, access.Scheduler, access.User, access.Viewer, access.Agent}

// Certs returns the command "topoplace certs".
func Certs(a *cli.App) *cobra.Command {
	f := certsFlags{callers: map[access.Role]*[]string{}}
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Make a small site's certificates",
		Long: `Make a certificate authority, the server's certificate, an admin's, and one for each
caller that is named. A caller's role and limits are in its certificate.

Run it again to add callers or hosts. The authority is never replaced. Another
certificate is replaced when it differs from what is asked for, or is in the last
third of its life; a running server picks the new files up by itself.`,
		Example: `  topoplace certs --dir pki --host place.example.org --agent gpu-1,gpu-2 --scheduler batch
  topoplace certs --dir pki --user alice --viewer prometheus --scheduler ci:build,test`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return f.run(a) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.dir, "dir", "topoplace-pki", "the `folder` of the authority and its certificates")
	flags.StringSliceVar(&f.hosts, "host", nil, "`names` and addresses that the server is reached by, beyond loopback")
	f.callers[access.Admin] = flags.StringSlice("admin", nil, "`names` of further admins")
	f.callers[access.Agent] = flags.StringSlice("agent", nil, "`nodes` whose agents need a certificate")
	for _, role := range []access.Role{access.Scheduler, access.User, access.Viewer} {
		f.callers[role] = flags.StringArray(string(role), nil, "a "+string(role)+", as `NAME[:NAMESPACE,...]`; repeat it for each")
	}
	flags.DurationVar(&f.lifetime, "lifetime", certs.DefaultLifetime, "how long new certificates are valid")
	flags.BoolVar(&f.renew, "renew", false, "replace the server's, the admin's and the named certificates even if they are still good")
	return cmd
}

// principals checks the whole command line, so that a mistake in it writes nothing.
func (f *certsFlags) principals() ([]*access.Principal, error) {
	if f.lifetime <= 0 {
		return nil, cli.UsageErrorf("--lifetime must be positive")
	}
	for _, host := range f.hosts {
		if err := certs.CheckHost(host); err != nil {
			return nil, cli.UsageErrorf("--host: %w", err)
		}
	}
	list := []*access.Principal{{Name: string(access.Admin), Role: access.Admin}}
	for _, role := range certifiedRoles {
		for _, given := range *f.callers[role] {
			name, namespaces, limited := strings.Cut(given, ":")
			p := &access.Principal{Name: name, Role: role}
			if limited {
				p.Namespaces = strings.Split(namespaces, ",")
			}
			if strings.Contains(name, ",") {
				return nil, cli.UsageErrorf("--%s %s: give the flag once for each name", role, given)
			}
			if err := certs.CheckCaller(p); err != nil {
				return nil, cli.UsageErrorf("--%s %s: %w", role, given, err)
			}
			list = append(list, p)
		}
	}
	return list, nil
}

func (f *certsFlags) run(a *cli.App) error {
	principals, err := f.principals()
	if err != nil {
		return err
	}
	authority, err := certs.Open(f.dir)
	if err != nil {
		return err
	}
	authority.Lifetime, authority.Renew = f.lifetime, f.renew
	server, err := authority.Server(f.hosts)
	if err != nil {
		return err
	}
	t := output.NewTable("CERTIFICATE", "FOR", "EXPIRES", "STATUS")
	addRow := func(pair certs.Pair, holder string) {
		t.Row(pair.CertFile, holder, pair.Certificate.NotAfter.Format(time.DateOnly), pair.Outcome)
	}
	addRow(authority.Pair, "the authority")
	addRow(server, strings.Join(certs.Hosts(server.Certificate), ", "))
	var pairs []certs.Pair
	for _, p := range principals {
		pair, err := authority.Client(p)
		if err != nil {
			return err
		}
		holder := string(p.Role) + " " + p.Name
		if len(p.Namespaces) > 0 {
			holder += " in " + strings.Join(p.Namespaces, ", ")
		}
		addRow(pair, holder)
		pairs = append(pairs, pair)
	}
	t.Write(a.Stdout)
	a.Notef(`
Each key lies beside its certificate. Only this command needs ca.key; keep it private.

  topoplace serve --tls-cert %s --tls-key %s --client-ca %[3]s
  topoplace status --tls-ca %[3]s --tls-cert %s --tls-key %s`,
		pathWord(server.CertFile), pathWord(server.KeyFile), pathWord(authority.CertFile), pathWord(pairs[0].CertFile), pathWord(pairs[0].KeyFile))
	return nil
}

// pathWord spells a path so that a shell reads it as one word.
func pathWord(path string) string {
	if !strings.ContainsAny(path, " \t\n'\"$`\\;&|<>()*?[]{}~#!") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
