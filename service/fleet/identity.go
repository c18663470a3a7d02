package fleet

import "encoding/binary"

// Identity builds an unambiguous string from values, to key caches by content.
type Identity []byte

// Int adds a number.
func (k *Identity) Int(n int64) { *k = binary.AppendVarint(*k, n) }

// Bool adds a flag.
func (k *Identity) Bool(b bool) {
	if b {
		k.Int(1)
	} else {
		k.Int(0)
	}
}

// Text adds a list of strings.
func (k *Identity) Text(texts ...string) {
	k.Int(int64(len(texts)))
	for _, text := range texts {
		k.Int(int64(len(text)))
		*k = append(*k, text...)
	}
}

// Resources adds amounts.
func (k *Identity) Resources(r Resources) {
	k.Int(int64(len(r)))
	for _, amount := range r {
		k.Text(amount.Resource)
		k.Int(amount.Value)
	}
}

// Selector adds a selector.
func (k *Identity) Selector(s Selector) {
	k.Bool(s.Nothing)
	k.Int(int64(len(s.Requirements)))
	for _, r := range s.Requirements {
		k.Text(r.Key, string(r.Operator))
		k.Text(r.Values...)
	}
}
