engine_headers += 'health_event.h'
engine_sources += files('event.c')
