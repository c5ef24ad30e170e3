# Queues for `heddle rm --queues FILE`. Try a change with `heddle queue check` and
# `heddle queue plan`, then make it with `heddle queue apply`. docs/queues.md has every key.

# The settings of the whole cluster, each with its default.
sharing: dominant          # or "memory", to leave vcores out of every decision
max_applications: 100000   # running and pending; more are refused
max_app_priority: 100
reserved_node_share: 50%   # how many of the nodes one application may reserve
backfill: false            # whether containers with a time limit may use reserved room
locality:
  host_delay: 250ms        # an ask holds out this long for a host that it prefers,
  rack_delay: 250ms        # then this long for a rack
preemption:
  enabled: true
  interval: 1s             # how long an ask waits before victims are sought
  grace: 15s               # from the warning to the kill
  tolerance: 0%            # a queue is left alone up to this far over its guarantee

# The top level is also the root queue. Queues inherit what is set here.
ordering: least_work       # short jobs first; or fifo, or fair
am_share: 50%              # the part of a queue that ApplicationMasters may hold
maximum_allocation: {memory: 64g, vcores: 16}
administer: {groups: [ops]}

# Where an application goes when its submitter names no queue. The first match wins.
mappings:
  - {group: etl, queue: nightly}
  - {group: research, queue: research}

queues:
  # A capacity is a percentage of the parent, a weight (2w) or an amount ({memory: 64g}).
  # Weights share what amounts and percentages leave.
  - name: production
    capacity: 50%
    priority: 10           # served before its siblings, when both are under their guarantees or both over
    submit: {groups: [etl]}
    queues:
      - name: services
        capacity: 1w
        maximum: 50%       # of the parent's maximum
        preemptable: false
      - name: nightly
        capacity: 3w
        max_parallel_apps: 20
        max_lifetime: 12h

  - name: research
    capacity: 30%
    ordering: fair         # the application that holds least goes first
    minimum_user_share: 25%  # up to four users share the queue evenly
    user_weights: {trainer: 2}
    label_shares:
      gpu: {capacity: 100%}  # its guarantee on the nodes labelled gpu

  - name: default
    capacity: 20%
    maximum: 60%
    labels: []             # only unlabelled nodes
    default_lifetime: 24h
