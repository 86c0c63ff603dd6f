service_sources += files(
  'counters.c',
  'description.c',
  'faults.c',
  'links.c',
  'monitor.c',
  'peers.c',
  'roles.c',
  'saving.c',
  'settings.c',
)
