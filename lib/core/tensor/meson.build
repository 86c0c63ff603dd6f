engine_headers += 'tensor.h'
engine_sources += files(
  'block.c',
  'hasher.c',
  'histogram.c',
  'magnitude.c',
  'path_portable.c',
  'softmax.c',
  'summary.c',
)
if host_machine.cpu_family() == 'x86_64'
  engine_sources += files('path_avx2.c', 'path_avx512.c', 'tally_avx512.c')
endif
ledger_sources += files('sha256.c')
service_sources += files('xxh128.c')
