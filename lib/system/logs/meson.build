service_sources += files(
  'archive.c',
  'chunk.c',
  'errand.c',
  'logger.c',
  'reader.c',
  'recorder.c',
  'sink.c',
  'store.c',
  'tap.c',
  'upkeep.c',
)
