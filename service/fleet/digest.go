package fleet

import "crypto/sha256"

// Digest stands for content. It is long enough that callers cannot make two collide.
type Digest [16]byte

// DigestOf digests a list of texts. Digests are stored, so the method must not change.
func DigestOf(texts ...string) Digest {
	var buffer [256]byte
	identity := Identity(buffer[:0])
	identity.Text(texts...)
	sum := sha256.Sum256(identity)
	return Digest(sum[:len(Digest{})])
}
