engine_headers += 'monitor.h'
engine_sources += files(
  'bounds.c',
  'checks.c',
  'codec.c',
  'dependence.c',
  'detector.c',
  'fleet.c',
  'fourier.c',
  'information.c',
  'kolmogorov.c',
  'output.c',
  'ranking.c',
  'report.c',
  'samples.c',
  'spikes.c',
)
