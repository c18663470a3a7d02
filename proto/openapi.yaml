openapiOptions:
  file:
    - file: topoplace/v1/service.proto
      option:
        info:
          title: topoplace
          version: v1
          license:
            name: Apache-2.0
