# Run through .ci/generate, which puts the plugins on PATH.
version: v2
plugins:
  # The public API goes to gen/, and the stored records beside their only user.
  - local: protoc-gen-go
    out: .
    opt: module=github.com/topoplace/topoplace
  - local: protoc-gen-go-grpc
    out: .
    opt: module=github.com/topoplace/topoplace
  - local: protoc-gen-grpc-gateway
    strategy: all
    out: .
    opt:
      - module=github.com/topoplace/topoplace
      - grpc_api_configuration=proto/routes.yaml
  - local: protoc-gen-openapiv2
    out: gen/openapi
    strategy: all
    types:
      - topoplace.v1
    opt:
      - grpc_api_configuration=proto/routes.yaml
      - openapi_configuration=proto/openapi.yaml
      - allow_merge=true
      - merge_file_name=topoplace
