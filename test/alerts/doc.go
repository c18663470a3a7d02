// Package alerts tests the rules in deploy/prometheus against what real servers
// export. With the build tag e2e it needs etcd and promtool.
package alerts
