version: "2"
run:
  build-tags: [e2e]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        # These packages know no protobuf or Kubernetes type, since their libraries are not listed.
        pure:
          list-mode: strict
          files: ["${base-path}/service/fleet/**", "${base-path}/service/fit/**", "${base-path}/service/place/**", "${base-path}/service/quota/**", "${base-path}/service/usage/**", "${base-path}/service/capacity/**", "${base-path}/service/queue/**"]
          allow:
            - $gostd
            - github.com/topoplace/topoplace/service/
            - github.com/hashicorp/golang-lru/v2
            - github.com/google/btree
            - golang.org/x/sync
          deny:
            - {pkg: io, desc: a pure package does no I/O}
            - {pkg: log, desc: a pure package does no I/O}
            - {pkg: net, desc: a pure package does no I/O}
            - {pkg: os, desc: a pure package does no I/O}
            - {pkg: syscall, desc: a pure package does no I/O}
        # Each of the next rules lists what its packages may import of this module.
        fleet:
          list-mode: lax
          files: ["${base-path}/service/fleet/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        fit:
          list-mode: lax
          files: ["${base-path}/service/fit/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        place:
          list-mode: lax
          files: ["${base-path}/service/place/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        quota-and-usage:
          list-mode: lax
          files: ["${base-path}/service/quota/**", "${base-path}/service/usage/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        capacity:
          list-mode: lax
          files: ["${base-path}/service/capacity/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
            - github.com/topoplace/topoplace/service/quota
            - github.com/topoplace/topoplace/service/capacity
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        queue:
          list-mode: lax
          files: ["${base-path}/service/queue/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
            - github.com/topoplace/topoplace/service/quota
            - github.com/topoplace/topoplace/service/usage
            - github.com/topoplace/topoplace/service/capacity
            - github.com/topoplace/topoplace/service/queue
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        convert:
          list-mode: lax
          files: ["${base-path}/service/api/convert/**"]
          allow:
            - github.com/topoplace/topoplace/gen/
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
            - github.com/topoplace/topoplace/service/quota
            - github.com/topoplace/topoplace/service/usage
            - github.com/topoplace/topoplace/service/capacity
            - github.com/topoplace/topoplace/service/queue
            - github.com/topoplace/topoplace/service/kube/dra$
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        store:
          list-mode: lax
          files: ["${base-path}/store/**"]
          allow:
            - github.com/topoplace/topoplace/store
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        journal:
          list-mode: lax
          files: ["${base-path}/service/journal/**"]
          allow:
            - github.com/topoplace/topoplace/gen/
            - github.com/topoplace/topoplace/store
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
            - github.com/topoplace/topoplace/service/quota
            - github.com/topoplace/topoplace/service/usage
            - github.com/topoplace/topoplace/service/capacity
            - github.com/topoplace/topoplace/service/queue
            - github.com/topoplace/topoplace/service/kube/dra$
            - github.com/topoplace/topoplace/service/api/convert
            - github.com/topoplace/topoplace/service/journal
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        ledger:
          list-mode: lax
          files: ["${base-path}/service/ledger/**"]
          allow:
            - github.com/topoplace/topoplace/store
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
            - github.com/topoplace/topoplace/service/quota
            - github.com/topoplace/topoplace/service/usage
            - github.com/topoplace/topoplace/service/capacity
            - github.com/topoplace/topoplace/service/queue
            - github.com/topoplace/topoplace/service/journal
            - github.com/topoplace/topoplace/service/ledger
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
            - {pkg: google.golang.org/protobuf, desc: the ledger works on the nouns alone}
        history-and-scheduler:
          list-mode: lax
          files: ["${base-path}/service/history/**", "${base-path}/service/scheduler/**"]
          allow:
            - github.com/topoplace/topoplace/service/fleet
            - github.com/topoplace/topoplace/service/fit
            - github.com/topoplace/topoplace/service/place
            - github.com/topoplace/topoplace/service/quota
            - github.com/topoplace/topoplace/service/usage
            - github.com/topoplace/topoplace/service/capacity
            - github.com/topoplace/topoplace/service/queue
            - github.com/topoplace/topoplace/service/api/convert
            - github.com/topoplace/topoplace/service/journal
            - github.com/topoplace/topoplace/service/ledger
          deny:
            - {pkg: github.com/topoplace/topoplace/, desc: imports run one way; see docs/maintainers/design.md}
        below-server:
          list-mode: lax
          files: ["${base-path}/service/**", "${base-path}/web/**", "!${base-path}/service/server/**"]
          deny:
            - {pkg: github.com/topoplace/topoplace/service/server, desc: only cmd starts a server}
        below-cmd:
          list-mode: lax
          files: ["${base-path}/service/**", "${base-path}/web/**"]
          deny:
            - {pkg: github.com/topoplace/topoplace/cmd, desc: nothing imports the command line}
        stored:
          list-mode: lax
          files: ["$all", "!${base-path}/service/journal/*.go"]
          deny:
            - {pkg: github.com/topoplace/topoplace/service/journal/internal/stored, desc: only package journal knows the stored protos}
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: dot-imports
          arguments:
            - allowed-packages: [github.com/topoplace/topoplace/service/ledger/ledgertest]
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      # Tests and their helpers, such as ledgertest, may import anything.
      - path: '_test\.go$|(^|/)[a-z]*test/'
        linters: [depguard]
formatters:
  enable: [gofmt, goimports]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
