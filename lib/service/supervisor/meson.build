service_sources += files(
  'read.c',
  'supervisor.c',
)
service_headers += 'supervisor.h'
