engine_headers += ['health.h', 'health_event.h']
engine_sources += files(
  'acts.c',
  'agenda.c',
  'blame.c',
  'breaker.c',
  'codec.c',
  'engine.c',
  'event.c',
  'faults.c',
  'intake.c',
  'notices.c',
  'orders.c',
  'policies.c',
  'repair.c',
  'saving.c',
  'sole_user.c',
  'views.c',
)
service_sources += files('policy_file.c')
