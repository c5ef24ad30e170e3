# Settings for `heddle rm --config FILE`, each at its default. Flags win over the file.

# State, the join token and the admin's client.yaml. As root the default is
# /var/lib/heddle/rm, and otherwise ~/.local/state/heddle/rm.
# data_dir: /var/lib/heddle/rm

# Only this host can connect until bind names another address, or 0.0.0.0 for all.
bind: 127.0.0.1
# The name by which others reach this host. The default is bind, or for 0.0.0.0 the host's name.
# advertise: rm1.example.com
port: 8070
http_port: 8088

# Also speak Hadoop's protocols, which are not encrypted, for Spark, Flink and the yarn command.
hadoop: false
hadoop_port: 8032
# Hadoop configuration, such as core-site.xml and hdfs-site.xml, that every client and container gets.
# hadoop_conf_dir: /etc/hadoop/conf

# The queue file, in YAML (see queues.yaml) or as a capacity-scheduler.xml. It is
# read when it has changed since the last start; otherwise the queues that were
# last applied stay in force.
# queues: /etc/heddle/queues.yaml

# Where logs, uploaded files and job reports go: file://, hdfs:// or s3://.
# The default is the data directory, which nodes reach through the ResourceManager.
# log_store: s3://bucket/heddle
# The most that it holds. Past that, the user who holds most loses their oldest logs.
# The default is half of the disk if the state is on it too, and otherwise no limit.
# log_store_size: 500GiB
log_retention: 168h

# A node that is silent for this long is lost, with its containers. After a
# restart, nodes have this long to report what they run.
node_expiry: 30s
# An ApplicationMaster that is silent for this long fails.
master_expiry: 10m
# A container that is not launched this long after its grant is taken back.
grant_expiry: 1m
# How long an ApplicationMaster may run on after it has reported its result.
finish_grace: 30s

# Attempts of an application that names no number, and the most that one may name.
max_attempts: 2
max_attempts_limit: 100
# How long ended applications and their containers are kept. Their logs stay for log_retention.
history_retention: 365d
# How many ended applications also stay in memory.
history: 1000

# Limits for each user: live applications, calls a second, and the size of one uploaded file.
max_apps_per_user: 20000
request_rate: 10000
max_upload: 4GiB

# Certificates are renewed at half of this.
certificate_lifetime: 2160h

# The web port. docs/web.md explains these.
web:
  # Let callers without a token read the REST API: never logs, commands or diagnostics.
  anonymous_read: false
  # host_names: [yarn.example.com]   # further names under which they reach this host
  # Serve HTTPS. Do so whenever bind is not loopback: tokens and sign-ins cross this port.
  # tls_cert_file: /etc/heddle/web.crt
  # tls_key_file: /etc/heddle/web.key
  # Each application's own web UI is shown on a port of its own: any free one, or one of these.
  # proxy_ports: 8100-8163
  # Where such a UI may be besides the application's nodes, as for Spark drivers in client mode.
  # proxy_networks: [10.1.2.0/24]

# Several ResourceManagers keep their state in etcd, and one leads: see docs/operations.md.
# They need a log_store that all of them reach.
# etcd:
#   endpoints: [https://etcd1.example.com:2379, https://etcd2.example.com:2379, https://etcd3.example.com:2379]
#   ca_file: /etc/heddle/etcd/ca.crt
#   cert_file: /etc/heddle/etcd/heddle.crt
#   key_file: /etc/heddle/etcd/heddle.key
#   # Sets this cluster's keys apart from another's.
#   prefix: /heddle
#   # How long a silent leader keeps its place.
#   lease_seconds: 3
