service_sources += files(
  'enclosure.c',
  'filesystems.c',
  'mounts.c',
  'preparer.c',
  'rights.c',
  'scratch.c',
  'site_scripts.c',
  'targets.c',
  'uenvs.c',
)
subdir('container')
