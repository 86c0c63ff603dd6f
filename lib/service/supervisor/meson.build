service_sources += files(
  'deadlines.c',
  'end.c',
  'guest.c',
  'output.c',
  'read.c',
  'requests.c',
  'start.c',
  'steps.c',
  'supervisor.c',
)
service_headers += ['guest.h', 'supervisor.h']
