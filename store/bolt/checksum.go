package bolt

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/topoplace/topoplace/store"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, value)
}

// seal appends a value as it is stored: followed by the checksum of itself and its key.
func seal(to, key, value []byte) []byte {
	return binary.BigEndian.AppendUint32(append(to, value...), checksum(key, value))
}

// sealOf returns the checksum that a stored value ends with, or zero for none.
func sealOf(sealed []byte) uint64 {
	if len(sealed) < crc32.Size {
		return 0
	}
	return uint64(binary.BigEndian.Uint32(sealed[len(sealed)-crc32.Size:]))
}

func unseal(table store.Table, key, sealed []byte) ([]byte, error) {
	if end := len(sealed) - crc32.Size; end > 0 && uint64(checksum(key, sealed[:end])) == sealOf(sealed) {
		return sealed[:end:end], nil
	}
	return nil, damaged("a record of table %.32q fails its checksum", table)
}
