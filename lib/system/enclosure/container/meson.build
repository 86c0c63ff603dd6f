service_sources += files(
  'container.c',
  'entry.c',
  'root.c',
  'runtimes.c',
  'sharing.c',
  'tools.c',
  'workshop.c',
)
