service_sources += files(
  'guest.c',
  'read.c',
  'steps.c',
  'supervisor.c',
)
service_headers += ['guest.h', 'supervisor.h']
