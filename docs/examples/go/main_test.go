package main

import (
	"testing"

	"github.com/topoplace/topoplace/service/server/servertest"
	"github.com/topoplace/topoplace/test/examples"
)

func TestExample(t *testing.T) {
	examples.Check(t, func(s *servertest.Server) string { return s.GRPCAddr() }, run)
}
