# lattice-server reads this as /etc/lattice/server.yaml. Every value here is the default.
cluster_name: lattice
data_dir: /var/lib/lattice/server

api:
  socket: /run/lattice/api.sock
  listen: "" # such as 127.0.0.1:8080

auth:
  admin_groups: []
  operator_groups: []

nodes:
  heartbeat_interval: 10s
  heartbeat_timeout: 30s
  grace_period: 60s

scheduling:
  profile: hpc_batch

quorum:
  snapshot_entries: 8192

limits:
  message: 8M
  script: 4M
  stored: 4G
  live_allocations: 1000000
  finished_allocations: 100000
