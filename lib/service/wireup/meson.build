service_sources += files(
  'channels.c',
  'pmix_port.c',
  'pmix_seal.c',
  'scratch.c',
  'variables.c',
  'wireup.c',
)
service_sources += pmix.found() ? files('pmix_library.c', 'pmix_server.c') : files('pmix_absent.c')
