version: "2"
run:
  build-tags: [interop, faults, bench, upgrade, machine]
  allow-parallel-runners: true
linters:
  default: standard
  enable: [depguard, errorlint, forbidigo, misspell, nolintlint, unconvert, usestdlibvars]
  settings:
    depguard:
      rules:
        pure-core:
          files: ["**/internal/scheduler/*.go", "**/internal/cluster/*.go", "!$test"]
          deny:
            - { pkg: google.golang.org/grpc, desc: the core only decides }
            - { pkg: heddle/api/heddlev1/heddlerpc, desc: the core only decides }
            - { pkg: net, desc: the core does no I/O }
            - { pkg: os, desc: the core does no I/O }
            - { pkg: sync, desc: the core has no locks }
            - { pkg: math/rand, desc: the same events give the same decisions }
    forbidigo:
      forbid:
        - { pattern: '^time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker)$', msg: the core is handed the time }
  exclusions:
    presets: [std-error-handling]
    rules:
      - { linters: [forbidigo], path-except: '^internal/(scheduler|cluster)/' }
      - { linters: [forbidigo], path: _test\.go }
formatters:
  enable: [gofmt]
