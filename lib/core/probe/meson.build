engine_sources += files('block.c', 'judge.c', 'names.c', 'tally.c')
engine_headers += 'probe.h'
