service_sources += files(
  'file_pattern.c',
  'lines.c',
  'rank_env.c',
  'verdict.c',
  'window.c',
)
