service_sources += files(
  'confinement.c',
  'controllers.c',
  'device_filter.c',
  'gpu_files.c',
  'memory_use.c',
)
