service_sources += files(
  'download.c',
  'layer.c',
  'login.c',
  'puller.c',
  'registry.c',
  'root.c',
  'seal.c',
)
service_headers += 'puller.h'
