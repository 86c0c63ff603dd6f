engine_headers += 'kernel_log.h'
engine_sources += files(
  'devices.c',
  'drivers.c',
  'finding.c',
  'lines.c',
  'nvidia.c',
  'overrides.c',
  'prefix.c',
  'scanner.c',
  'search.c',
)
