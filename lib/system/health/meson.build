service_sources += files(
  'checks.c',
  'cloud.c',
  'disk.c',
  'faults.c',
  'gpu.c',
  'monitor.c',
  'monitor_setup.c',
  'notices.c',
  'runner.c',
  'script.c',
  'store.c',
  'symptoms.c',
  'vitals.c',
)
service_headers += 'health_monitor.h'
