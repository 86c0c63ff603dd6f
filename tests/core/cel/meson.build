engine_tests += {
  'cel-conditions': files('conditions.c'),
  'cel-conformance': files('conformance.c', 'textproto.c'),
  'cel-random': files('random.c'),
}
