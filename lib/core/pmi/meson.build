engine_headers += 'pmi.h'
engine_sources += files(
  'allgather.c',
  'mapping.c',
  'pmi1.c',
  'pmi2.c',
  'server.c',
  'store.c',
  'wire.c',
)
