engine_headers += 'probe.h'
