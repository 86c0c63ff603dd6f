service_sources += files(
  'call.c',
  'client.c',
  'config.c',
  'forward.c',
  'forward_connection.c',
  'generic.c',
  'jobs.c',
  'metrics.c',
  'request.c',
  'step.c',
  'step_link.c',
  'step_spec.c',
  'step_streams.c',
  'submit.c',
  'waiting.c',
)
service_headers += ['client.h', 'forward.h', 'launch.h']
