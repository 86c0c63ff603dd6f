engine_headers += ['health.h', 'health_event.h']
engine_sources += files('event.c')
