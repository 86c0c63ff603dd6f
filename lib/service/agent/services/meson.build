service_sources += files('knock.c', 'liveness.c', 'meter.c', 'part.c', 'ports.c')
