engine_sources += files('application.c', 'exchange.c')
engine_headers += 'checkpoint.h'
service_sources += files('catchers.c', 'packet.c', 'store.c', 'tree.c')
