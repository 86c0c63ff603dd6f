service_sources += files(
  'client.c',
  'config.c',
  'generic.c',
  'jobs.c',
  'submit.c',
  'waiting.c',
)
service_headers += 'client.h'
