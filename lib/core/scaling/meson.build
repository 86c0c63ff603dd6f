engine_headers += ['scaler.h']
engine_sources += files('scaler.c')
