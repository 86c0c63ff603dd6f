service_sources += files(
  'cluster.c',
  'config_files.c',
  'daemon.c',
  'env_file.c',
  'faults.c',
  'hosts_file.c',
  'jobs.c',
  'key_file.c',
  'servers.c',
  'sharing.c',
)
service_headers += 'cluster.h'
