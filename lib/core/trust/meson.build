engine_headers += 'trust.h'
