engine_sources += files('../../base/hostlist.c')
engine_headers += ['hostlist.h']
