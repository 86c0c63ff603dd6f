service_sources += files(
  'cgroup.c',
  'digest.c',
  'family.c',
  'job_process.c',
  'spool.c',
  'step_files.c',
)
