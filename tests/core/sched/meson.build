engine_tests += {
  'cost': files('cost.c'),
  'scheduler-backfill': files('backfill.c', 'fixture.c'),
  'scheduler-check': files('check.c', 'fixture.c'),
  'scheduler-placement': files('placement.c', 'fixture.c'),
  'scheduler-properties': files('properties.c', 'oracle.c', 'world.c'),
  'scheduler-queueing': files('queueing.c', 'fixture.c'),
  'scheduler-rations': files('rations.c', 'fixture.c'),
  'scheduler-saving': files('saving.c', 'fixture.c'),
}
