service_tests += {
  'hardware-allotment': files('allotment.c'),
  'hardware-machines': files('exhaustive.c', 'machines.c'),
  'hardware-made-up': files('exhaustive.c', 'made_up.c'),
}
