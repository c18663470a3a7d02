# The records that the ledger stores. They are no part of the public API.
version: v2
inputs:
  - directory: proto
    paths:
      - proto/topoplace/stored
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=github.com/topoplace/topoplace
