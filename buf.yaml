version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # Calls that create, change or read one resource return that resource.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
  ignore_only:
    # ErrorInfo reasons are bare words.
    ENUM_VALUE_PREFIX:
      - proto/topoplace/v1/errors.proto
breaking:
  use:
    - FILE
  ignore_only:
    # The Go package of the stored records is private.
    FILE_SAME_GO_PACKAGE:
      - proto/topoplace/stored
