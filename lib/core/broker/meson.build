engine_sources += files('broker.c', 'economics.c', 'risk.c', 'saving.c')
engine_headers += 'broker.h'
