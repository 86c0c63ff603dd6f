service_sources += files(
  'allotment.c',
  'build.c',
  'cpu_choice.c',
  'domains.c',
  'fit.c',
  'gpu_choice.c',
  'handle.c',
  'hardware.c',
  'layout.c',
  'layout_gpus.c',
  'links.c',
  'text.c',
)
engine_sources += files('gpu.c')
