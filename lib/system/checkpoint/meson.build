engine_sources += files('application.c', 'exchange.c')
engine_headers += 'checkpoint.h'
service_sources += files('catchers.c', 'store.c', 'tree.c')
