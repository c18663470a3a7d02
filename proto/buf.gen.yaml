# The public API. Run through .ci/generate, from the repository's root.
version: v2
inputs:
  - directory: proto
    paths:
      - proto/topoplace/v1
plugins:
  - local: protoc-gen-go
    out: .
    opt: module=github.com/topoplace/topoplace
  - local: protoc-gen-go-grpc
    out: .
    opt: module=github.com/topoplace/topoplace
  - local: protoc-gen-grpc-gateway
    out: .
    opt:
      - module=github.com/topoplace/topoplace
      - grpc_api_configuration=proto/routes.yaml
  - local: protoc-gen-openapiv2
    out: gen/openapi
    strategy: all
    opt:
      - grpc_api_configuration=proto/routes.yaml
      - openapi_configuration=proto/openapi.yaml
      - allow_merge=true
      - merge_file_name=topoplace
