service_sources += files(
  'access.c',
  'crew.c',
  'listing.c',
  'manifest.c',
  'output.c',
  'rules.c',
  'sources.c',
  'stage.c',
  'stager.c',
  'store.c',
  'sweep.c',
)
service_headers += 'stager.h'
