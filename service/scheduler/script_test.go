package scheduler_test

import (
	"testing"

	"github.com/topoplace/topoplace/service/ledger/ledgertest"
)

func TestScripts(t *testing.T) { ledgertest.RunScripts(t) }
