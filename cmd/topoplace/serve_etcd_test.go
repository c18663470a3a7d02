package main

import (
	"context"
	"strings"
	"testing"
	"time"
)

func TestServeRefusesBadEtcdFlags(t *testing.T) {
	const etcd = "--etcd=127.0.0.1:1 "
	for flags, want := range map[string]string{
		"--etcd=":                        "at least one endpoint",
		"--etcd=localhost":               "HOST:2379",
		etcd + "--data=" + t.TempDir():   "cannot be combined",
		etcd + "--etcd-prefix=":          "--etcd-prefix: is empty",
		etcd + "--etcd-lease=0s":         "--etcd-lease",
		etcd + "--etcd-lease=1s":         "at least 2s",
		etcd + "--etcd-ca=absent.crt":    "absent.crt",
		etcd + "--advertise-host=a:7410": "leave out any scheme and port",
		"--etcd-lease=3s":                "needs --etcd",
		"--etcd-user=me":                 "needs --etcd",
	} {
		// The deadline ends a server that should not have started.
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		status, out := runLine(ctx, append(strings.Fields(flags), "serve", "--grpc-addr=127.0.0.1:0", "--http-addr=127.0.0.1:0")...)
		if cancel(); status == 0 || !strings.Contains(out, want) {
			t.Errorf("%s: exit status %d, %q; want %q", flags, status, out, want)
		}
	}
}
