service_sources += files(
  'agent.c',
  'attempt.c',
  'attempts.c',
  'config.c',
  'coverage.c',
  'diagnostic.c',
  'door.c',
  'link.c',
  'probes.c',
  'reads.c',
  'simulation.c',
)
