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
        light-api:
          files: ["**/api/client/*.go", "**/api/appmaster/*.go", "**/api/heddlev1/**", "**/internal/auth/*.go", "**/internal/wire/*.go", "**/internal/config/*.go", "**/internal/storage/access/*.go", "!$test"]
          deny:
            - { pkg: heddle/internal/storage$, desc: a program that only submits or masters links little more than gRPC }
            - { pkg: heddle/api/client/remote, desc: a program that only submits or masters links little more than gRPC }
            - { pkg: heddle/api/mapreduce, desc: a program that only submits or masters links little more than gRPC }
            - { pkg: github.com, desc: a program that only submits or masters links little more than gRPC }
            - { pkg: go.etcd.io, desc: a program that only submits or masters links little more than gRPC }
            - { pkg: go.uber.org, desc: a program that only submits or masters links little more than gRPC }
        core-below-daemons:
          files: ["**/internal/scheduler/*.go", "**/internal/cluster/*.go", "**/internal/queues/*.go", "**/internal/waits/*.go", "**/internal/view/*.go", "**/internal/history/*.go", "**/internal/store/*.go", "!$test"]
          deny:
            - { pkg: heddle/internal/rm$, desc: imports run from the daemons to the core }
            - { pkg: heddle/internal/nm, desc: imports run from the daemons to the core }
            - { pkg: heddle/internal/web, desc: imports run from the daemons to the core }
            - { pkg: heddle/internal/hadoop$, desc: imports run from the daemons to the core }
            - { pkg: heddle/internal/daemon, desc: imports run from the daemons to the core }
            - { pkg: heddle/internal/cli, desc: imports run from the daemons to the core }
        scheduler-below-cluster:
          files: ["**/internal/scheduler/*.go", "**/internal/queues/*.go", "!$test"]
          deny:
            - { pkg: heddle/internal/cluster, desc: the cluster imports the scheduler }
            - { pkg: heddle/internal/view, desc: the cluster imports the scheduler }
        front-ends:
          files: ["**/internal/web/**", "**/internal/hadoop/**", "**/internal/yarn/*.go", "!$test"]
          deny:
            - { pkg: heddle/internal/scheduler, desc: front ends know only the public messages and their own interfaces }
            - { pkg: heddle/internal/cluster, desc: front ends know only the public messages and their own interfaces }
            - { pkg: heddle/internal/store, desc: front ends know only the public messages and their own interfaces }
            - { pkg: heddle/internal/rm$, desc: front ends know only the public messages and their own interfaces }
            - { pkg: heddle/internal/view, desc: front ends know only the public messages and their own interfaces }
            - { pkg: heddle/internal/daemon, desc: front ends know only the public messages and their own interfaces }
            - { pkg: heddle/internal/cli, desc: front ends know only the public messages and their own interfaces }
        nodes:
          files: ["**/internal/nm/**", "!$test"]
          deny:
            - { pkg: heddle/internal/mr, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/internal/rm$, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/internal/cluster, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/internal/scheduler, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/internal/hadoop$, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/internal/daemon, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/internal/cli, desc: a node knows of its services only through nm/service }
            - { pkg: heddle/api/mapreduce, desc: a node knows of its services only through nm/service }
        mapreduce-engine:
          files: ["**/internal/mr/**", "!$test"]
          list-mode: lax
          allow: [heddle/internal/nm/service]
          deny:
            - { pkg: heddle/api/mapreduce, desc: the public library imports the engine }
            - { pkg: heddle/internal/mrjobs, desc: the built-in jobs import the public library }
            - { pkg: heddle/internal/nm, desc: the shuffle knows of a node only through nm/service }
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
