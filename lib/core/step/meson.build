service_sources += files(
  'window.c',
)
