service_sources += files(
  'config.c',
  'credentials.c',
  'digest.c',
  'get.c',
  'list.c',
  'location.c',
  'put.c',
  'refusal.c',
  'request.c',
  'signature.c',
  'xml.c',
)
