service_sources += files(
  'cgroup.c',
  'digest.c',
  'family.c',
  'job_environment.c',
  'job_process.c',
  'keeper.c',
  'spool.c',
  'step_files.c',
)
