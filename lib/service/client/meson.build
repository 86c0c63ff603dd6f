service_sources += files(
  'client.c',
  'config.c',
  'generic.c',
  'jobs.c',
  'step.c',
  'step_link.c',
  'step_spec.c',
  'step_streams.c',
  'submit.c',
  'waiting.c',
)
service_headers += ['client.h', 'launch.h']
