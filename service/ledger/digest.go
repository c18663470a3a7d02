package ledger

import (
	"crypto/sha256"

	"github.com/topoplace/topoplace/service/fleet"
)

// digest stands for content. It is long enough that callers cannot make two collide.
type digest [16]byte

func digestOf(texts ...string) digest {
	var buffer [256]byte
	identity := fleet.Identity(buffer[:0])
	identity.Text(texts...)
	sum := sha256.Sum256(identity)
	return digest(sum[:len(digest{})])
}

// digestFrom reads a stored digest. An absent one is zero.
func digestFrom(stored []byte) (d digest) {
	copy(d[:], stored)
	return d
}
