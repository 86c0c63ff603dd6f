service_sources += files(
  'checks.c',
  'cloud.c',
  'disk.c',
  'faults.c',
  'gpu.c',
  'monitor.c',
  'monitor_setup.c',
  'notices.c',
  'retired.c',
  'saved.c',
  'script.c',
  'symptoms.c',
  'vitals.c',
  'watcher.c',
)
service_headers += 'health_monitor.h'
