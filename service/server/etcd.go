package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"strconv"

	"github.com/topoplace/topoplace/service/journal"
	"github.com/topoplace/topoplace/service/server/replica"
	"github.com/topoplace/topoplace/store"
	"github.com/topoplace/topoplace/store/etcd"
)

// connectEtcd is a replica's openStore.
func (s *Server) connectEtcd() (err error) {
	config := *s.config.Etcd
	config.Logger = cmp.Or(config.Logger, s.config.Logger)
	if config.Exposed() && !s.config.Insecure {
		return ErrEtcdExposed
	}
	s.peerSecret, err = s.guard.NewPeerSecret()
	if err != nil {
		return err
	}
	s.cluster, err = etcd.Connect(config)
	if err != nil {
		return err
	}
	s.onStop(s.cluster.Close)
	return nil
}

// joinElection is a replica's load.
func (s *Server) joinElection() error {
	grpcAddr, errGRPC := s.advertised(s.grpcListener)
	httpAddr, errHTTP := s.advertised(s.httpListener)
	if err := cmp.Or(errGRPC, errHTTP); err != nil {
		return fmt.Errorf("finding the name to advertise: %w", err)
	}
	standby := &journal.State{}
	s.replica = replica.New(replica.Config{
		Cluster: s.cluster, Lease: cmp.Or(s.config.Etcd.Lease, etcd.DefaultLease),
		Self:     replica.Contact{GRPC: grpcAddr, HTTP: httpAddr, Secret: s.peerSecret},
		Stopping: s.stopping, OnChange: s.publishHealth, Logger: s.config.Logger,
		Open: func(term store.Store) (*replica.Services, error) { return s.lead(term, standby) },
		CatchUp: func(ctx context.Context, view *etcd.View) (int64, error) {
			err := standby.Follow(ctx, view)
			return standby.Revision(), err
		},
	})
	s.spawn("replica", s.replica.Run)
	return nil
}

func (s *Server) lead(term store.Store, standby *journal.State) (*replica.Services, error) {
	l, err := s.openBackend(term, standby)
	if err != nil {
		return nil, err
	}
	services, err := s.startServices(l)
	if err != nil {
		return nil, replica.Fatal{Err: err}
	}
	return &replica.Services{API: services.api, Pages: services.pages, Unready: services.unready, Close: services.stopAll}, nil
}

// advertised returns the address by which other replicas reach a listener.
func (s *Server) advertised(listener net.Listener) (_ string, err error) {
	address := listener.Addr().(*net.TCPAddr)
	host := s.config.AdvertiseHost
	if host == "" && address.IP.IsUnspecified() {
		host, err = os.Hostname()
	}
	return net.JoinHostPort(cmp.Or(host, address.IP.String()), strconv.Itoa(address.Port)), err
}
