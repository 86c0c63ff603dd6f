service_sources += files(
  'attach.c',
  'attachment.c',
  'notice.c',
  'outlet.c',
  'plug.c',
  'traffic.c',
  'trunk.c',
)
