service_sources += files(
  'agent.c',
  'attempt.c',
  'attempts.c',
  'config.c',
  'door.c',
  'link.c',
  'reads.c',
)
