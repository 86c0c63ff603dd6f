service_sources += files(
  'read.c',
  'steps.c',
  'supervisor.c',
)
service_headers += 'supervisor.h'
