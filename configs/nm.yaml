# Settings for `heddle nm --config FILE`, each at its default. Flags win over the file.
# docs/nodes.md explains how they work together.

# Every ResourceManager of the cluster. Required.
# rm: [rm1.example.com:8070, rm2.example.com:8070]

# A copy of the ResourceManager's join-token. It is needed for the first start,
# and again only if the node stays down until its certificate expires.
# join_token_file: /etc/heddle/join-token

# State, logs that are not yet uploaded, and by default containers' files. As root
# the default is /var/lib/heddle/nm, and otherwise ~/.local/state/heddle/nm.
# data_dir: /var/lib/heddle/nm

# Only this host can connect until bind names another address, or 0.0.0.0 for all.
bind: 127.0.0.1
# The name by which others reach this host. The default is bind, or for 0.0.0.0 the host's name.
# advertise: worker1.example.com
# With the advertised name, the port is the node's ID. 0 picks a free one, and keeps it.
port: 0
# /metrics, /healthz and /readyz. If 8042 is taken, a free port is used.
http_port: 8042

# What containers may be given. The default is all that the host has.
# memory: 56g
# vcores: 16
# Countable resources. Their units are numbered from 0, and named in each container's environment.
# NVIDIA and AMD GPUs are found by themselves. A count of gpu here offers that many instead, and 0 none.
# resources: {gpu: 2}
# The device files of each unit. Under a root NodeManager with cgroups, a container can open only its own.
# device_files: {gpu: [[/dev/nvidia0], [/dev/nvidia1]]}
rack: /default-rack
# label: highmem

# As root, a node runs each job under its submitter's account. This names one
# account for everyone's jobs instead, which can then read each other's files.
# container_user: nobody
# Accounts below this are system accounts, and never run containers.
min_uid: 1000

# Variables for every container. An application may set them otherwise.
# env: {PATH: "/opt/conda/bin:/usr/bin:/bin", TZ: UTC}
# The default is the NodeManager's own JAVA_HOME, or else that of the java on its PATH.
# java_home: /usr/lib/jvm/java-17-openjdk-amd64

# auto uses cgroups where they can be written. cgroup-v2 and cgroup-v1 refuse to
# start without them, and process-tree never uses them.
enforcement: auto
# Containers share the CPU in proportion to their vcores. With this, they cannot use idle cores either.
strict_cpu: false
# The most processes and threads that a container may have, for each of its vcores. 0 is no limit.
processes_per_vcore: 1024
# The time between SIGTERM and SIGKILL.
kill_grace: 1s
# Leave containers running on SIGTERM, for the next start to adopt, as in an upgrade.
keep_containers_on_stop: false

# The runtime for container images, by name or path. A node without it, or that is not root, is given no such work.
runc: runc
# Host paths that containers in images see, each at its own path. :ro makes one read-only.
# mounts: [/data, "/opt/models:ro"]

# Where containers' files go, one directory for each disk. The default is local in data_dir.
# local_dirs: [/disk1/heddle, /disk2/heddle]
# Shipped files and image layers that no container uses are deleted while the cache is above this.
cache_size: 10g
# The most that the shipped files of one container may come to, with archives unpacked. It also bounds an image.
max_shipped_size: 16g
# The most that one application may keep in the local directories. 0 leaves it to min_free_space.
max_scratch_size: 0
# A disk with less free than this, or than a tenth of its size if that is less, gets no new containers.
min_free_space: 1g

# The node is unhealthy while this program fails, or prints a line that begins with ERROR.
# health_script: /etc/heddle/check-health
health_interval: 10s
health_timeout: 1m

logs:
  # What one container's logs may take on the node. The start and the end are kept.
  container_cap: 512m
  # How often a running application's new logs are uploaded.
  roll_interval: 15m
