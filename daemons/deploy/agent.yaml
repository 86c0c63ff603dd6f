# lattice-agent reads this as /etc/lattice/agent.yaml. Every value here is the default.
server: unix:/run/lattice/api.sock
spool_dir: /var/lib/lattice/agent
cgroup: auto
kill_grace: 30s

# These three are found on the machine unless they are set.
# name: node01
# cpus: 64
# memory: 512G

gpus:
  count: 0
  type: ""
features: []
group: ""
conformance_group: ""
