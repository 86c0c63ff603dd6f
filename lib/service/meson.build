service_sources += files('relay.c', 'service.c')
service_headers += 'service.h'
